package daemon

import (
	"net/http"

	"github.com/rekindle-vm/rekindle/jobs/webhook"
	"github.com/rekindle-vm/rekindle/runner/network"
)

// prepareWebhooks gives the server transports that obey --allow-net.
func (d *Daemon) prepareWebhooks() error {
	allowNet, err := d.cfg.Runner.ParseAllowNet()
	allowed, public := network.NewHostTransport(allowNet, webhookTransport), network.NewHostTransport(nil, webhookTransport)
	d.cfg.Upkeep.Webhooks = func(publicOnly bool) http.RoundTripper {
		if publicOnly {
			return public
		}
		return allowed
	}
	return err
}

// webhookTransport lets no receiver keep a connection idle, or send much, since owners choose them.
func webhookTransport(dial network.DialFunc) *http.Transport {
	return &http.Transport{
		DialContext: dial, TLSHandshakeTimeout: webhook.Timeout,
		DisableKeepAlives: true, DisableCompression: true, MaxResponseHeaderBytes: 64 << 10,
	}
}
