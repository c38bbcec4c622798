// The hosts that a task or a sandbox has contacted.

import { h } from "./dom.js";
import * as format from "./format.js";
import { card, empty, table } from "./widgets.js";

/** The row that adds up the hosts beyond the record's limit has no port. */
const hostAndPort = ({ host, port }) => (port ? `${host}:${port}` : host);

export const trafficCard = ({ hosts }) => card("Traffic", hosts.length === 0 ? empty("No traffic has been recorded.") : table(hosts, hostAndPort, {
  // The guest chooses the name. It is never a link, and never cut short, since its end tells whose it is.
  Host: (row) => h("bdi", {}, hostAndPort(row)),
  Connections: (row) => row.connections.toLocaleString("en"),
  Sent: (row) => format.size(row.sent_bytes),
  Received: (row) => format.size(row.received_bytes),
  "Secrets used": (row) => row.secrets && h("code", {}, row.secrets.join(", ")),
}));
