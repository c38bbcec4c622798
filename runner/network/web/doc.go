// Package web reads and relays a guest's HTTP and TLS, so that a secret can be used without entering the VM.
//
// [Sniff] tells what a connection is, and which host it names. A [Relay] ends one, under an [Authority]
// that only that guest trusts, and repeats its requests to the real server. It puts a [Secret]'s value
// in the place of its placeholder, in the named headers of HTTPS requests to its hosts and nowhere
// else. Bodies go out as they are, and redirects go back to the guest.
//
// Whatever comes back is masked with as many asterisks, so that lengths and framing stay right.
// For that, answers are fetched uncompressed, or are decompressed here; a range is fetched with a
// margin on each side; and a WebSocket's fragments are masked as one message.
//
// The guest is hostile, and the server is not: it may echo a value, but is trusted with it.
package web
