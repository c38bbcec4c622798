package cli

import (
	"cmp"
	"crypto/x509"
	"errors"
	"os"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/time/rate"

	"github.com/rekindle-vm/rekindle/jobs/client"
)

// serverFlags say where the server is. The token has no flag, since other users can read a command line.
type serverFlags struct{ url, caFile string }

func (f *serverFlags) register(cmd *cobra.Command) {
	cmd.Flags().StringVar(&f.url, "url", "", "the server's `URL` (default $REKINDLE_URL, else "+client.DefaultURL+"); its token is $REKINDLE_TOKEN")
	cmd.Flags().StringVar(&f.caFile, "ca-file", "", "also trust the certificate authorities in this PEM `FILE` (default $REKINDLE_CA_FILE)")
}

func (f *serverFlags) connect(out *console) (*client.Client, error) {
	// All of a command's followers meet an outage at once.
	once := rate.Sometimes{Interval: 10 * time.Second}
	opts := []client.Option{
		client.WithToken(os.Getenv("REKINDLE_TOKEN")),
		client.WithCAFile(cmp.Or(f.caFile, os.Getenv("REKINDLE_CA_FILE"))),
		client.WithSkippedFileHandler(func(name string) { out.notify("skipped %s: it is not a file, folder or link", name) }),
		client.WithUploadHandler(out.showUploads()),
		client.WithOutageHandler(func(cause error) {
			once.Do(func() { out.notify("%v; trying again", cause) })
		}),
	}
	return client.New(cmp.Or(f.url, os.Getenv("REKINDLE_URL"), client.DefaultURL), opts...)
}

// unknownTaskAdvice is a clause to add to an error about an id that names no task, or empty.
func unknownTaskAdvice(err error) string {
	if p, ok := errors.AsType[*client.Problem](err); ok && strings.HasPrefix(p.Detail, "no such task") {
		return "; `rekindle ls` lists the ids"
	}
	return ""
}

// advice is a line to add to an error about reaching the server, or empty.
func advice(err error) string {
	if _, ok := errors.AsType[*client.UnreachableError](err); !ok {
		return ""
	}
	if _, ok := errors.AsType[x509.UnknownAuthorityError](err); ok {
		return "\nIf a private authority signed its certificate, set REKINDLE_CA_FILE or --ca-file to that authority's PEM file."
	}
	if errors.Is(err, client.ErrSilent) {
		return "\nIts process may be stopped or its host overloaded, or the network to it is down."
	}
	return "\nStart one with `rekindle dev`, or set REKINDLE_URL to the address of yours."
}
