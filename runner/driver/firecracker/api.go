package firecracker

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"strings"

	"github.com/cenkalti/backoff/v4"
	sdk "github.com/firecracker-microvm/firecracker-go-sdk"
	"github.com/firecracker-microvm/firecracker-go-sdk/client"
	"github.com/firecracker-microvm/firecracker-go-sdk/client/models"
	"github.com/firecracker-microvm/firecracker-go-sdk/client/operations"
	"github.com/go-openapi/runtime"
	openapi "github.com/go-openapi/runtime/client"
	"github.com/go-openapi/strfmt"
	"github.com/sirupsen/logrus"
)

// refusal is the error of a monitor that lives, and has said no.
type refusal string

func (r refusal) Error() string { return string(r) }

// api carries the SDK's requests to one monitor. They are bounded by the
// caller's context in place of the SDK's deadlines, which a busy host misses.
type api struct {
	ctx     context.Context
	http    *http.Transport
	runtime *openapi.Runtime
}

func newAPI(ctx context.Context, socket string) *api {
	a := &api{ctx: ctx, runtime: openapi.New(client.DefaultHost, client.DefaultBasePath, client.DefaultSchemes)}
	a.http = &http.Transport{DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, "unix", socket)
	}}
	a.runtime.Transport = a.http
	a.runtime.Debug = false // or a variable DEBUG would turn it on
	return a
}

func (a *api) client(log *logrus.Entry) *sdk.Client {
	return sdk.NewClient("", log, false, sdk.WithOpsClient(operations.New(a, strfmt.Default)))
}

func (a *api) close() { a.http.CloseIdleConnections() }

// Submit implements runtime.ClientTransport.
func (a *api) Submit(op *runtime.ClientOperation) (any, error) {
	op.Context = a.ctx
	result, err := a.runtime.Submit(op)
	if err == nil {
		return result, nil
	}
	var fault interface{ GetPayload() *models.Error }
	if errors.As(err, &fault) && fault.GetPayload() != nil {
		err = refusal(fault.GetPayload().FaultMessage)
	}
	resource, _, _ := strings.Cut(op.PathPattern, "/{")
	return nil, fmt.Errorf("ask Firecracker to %s %s: %w", op.Method, resource, cmp.Or(context.Cause(a.ctx), err))
}

// awaitSocket waits for the jailer to become Firecracker, and for that to listen.
func (a *api) awaitSocket() error {
	ctx := a.ctx
	conn, err := backoff.RetryWithData(func() (net.Conn, error) { return a.http.DialContext(ctx, "", "") }, polling(ctx))
	if err != nil {
		return fmt.Errorf("wait for Firecracker's API: %w", cmp.Or(context.Cause(ctx), err))
	}
	return conn.Close()
}

type object = map[string]any

// send makes a request that is newer than the SDK, or has fields that are.
func (a *api) send(method, path string, body object) error {
	_, err := a.Submit(&runtime.ClientOperation{
		Method:      method,
		PathPattern: path,
		Params: runtime.ClientRequestWriterFunc(func(r runtime.ClientRequest, _ strfmt.Registry) error {
			return r.SetBodyParam(body)
		}),
		// It is answered as for any device: with nothing, or with a fault.
		Reader: &operations.PutGuestVsockReader{},
	})
	return err
}
