package cli

import (
	"cmp"
	"context"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/rekindle-vm/rekindle/jobs/client"
	"github.com/rekindle-vm/rekindle/schemas"
)

func taskTrafficCommand() *cobra.Command {
	cmd := trafficCommand("task", (*client.Client).Traffic)
	cmd.Example, cmd.ValidArgsFunction = "  rekindle traffic market-report-42", taskIDs(1)
	return cmd
}

func sandboxTrafficCommand() *cobra.Command {
	return trafficCommand("sandbox", func(c *client.Client, ctx context.Context, id string) (schemas.Traffic, error) {
		return c.Sandbox(id).Traffic(ctx)
	})
}

func trafficCommand(kind string, fetch func(*client.Client, context.Context, string) (schemas.Traffic, error)) *cobra.Command {
	cmd := &cobra.Command{
		Use: "traffic ID", Short: "List the hosts that a " + kind + " has contacted, and the secrets that they got",
		Args: argCount(1, 1, "one "+kind+"'s id"),
	}
	var asJSON bool
	addJSONFlag(cmd, &asJSON, "each host")
	return connected(cmd, func(ctx context.Context, s session, args []string) error {
		traffic, err := fetch(s.Client, ctx, args[0])
		if err != nil {
			return err
		}
		if !asJSON {
			return s.printTable(trafficTable(traffic))
		}
		for _, host := range traffic.Hosts {
			if err := s.printJSON(host); err != nil {
				return err
			}
		}
		return nil
	})
}

func trafficTable(traffic schemas.Traffic) table {
	rows := table{{"HOST", "CONNECTIONS", "SENT", "RECEIVED", "SECRETS"}}
	for _, h := range traffic.Hosts {
		if h.Host != schemas.OtherHosts {
			h.Host += ":" + strconv.Itoa(h.Port)
		}
		rows.add(h.Host, strconv.FormatInt(h.Connections, 10), size(h.SentBytes), size(h.ReceivedBytes), cmp.Or(strings.Join(h.Secrets, ","), "-"))
	}
	return rows
}
