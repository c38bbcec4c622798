// Package webhook signs and sends requests as Standard Webhooks describes, and says when to try one again.
package webhook

import (
	"bytes"
	"context"
	"crypto/hmac"
	"crypto/sha256"
	"crypto/tls"
	"encoding/base64"
	"errors"
	"fmt"
	"net"
	"net/http"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/rekindle-vm/rekindle/schemas"
)

// Timeout is how long a receiver has to answer.
const Timeout = 15 * time.Second

// delays lie between the ten tries, and add up to almost three days.
var delays = []time.Duration{
	2 * time.Second, 10 * time.Second, time.Minute, 5 * time.Minute, 30 * time.Minute, 2 * time.Hour, 8 * time.Hour, 24 * time.Hour, 36 * time.Hour,
}

// After says where a delivery stands after one or more tries, and when the next is due if there is one.
func After(tries []schemas.DeliveryTry) (_ schemas.DeliveryState, next time.Time) {
	switch last := tries[len(tries)-1]; {
	case last.Error == "":
		return schemas.DeliveryDelivered, time.Time{}
	case last.Status == http.StatusGone, len(tries) > len(delays):
		return schemas.DeliveryFailed, time.Time{}
	default:
		return schemas.DeliveryPending, last.Time.Add(delays[len(tries)-1])
	}
}

// FormatSecret writes a secret as receivers' libraries take it.
func FormatSecret(secret []byte) string { return "whsec_" + base64.StdEncoding.EncodeToString(secret) }

// A Message is the same in each try of one delivery.
type Message struct {
	URL, ID string
	Body    []byte
	// PublicOnly keeps it from the private addresses that the operator has opened.
	PublicOnly bool
}

// Transports returns what carries a message, and decides which addresses it may reach.
type Transports func(publicOnly bool) http.RoundTripper

// Send makes one try, signed under each secret. It reads no body, and leaves the try's time unset.
func (m Message) Send(ctx context.Context, transports Transports, secrets [][]byte) schemas.DeliveryTry {
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, m.URL, bytes.NewReader(m.Body))
	if err != nil {
		return schemas.DeliveryTry{Error: "the URL is not valid"}
	}
	timestamp := strconv.FormatInt(time.Now().Unix(), 10)
	req.Header = http.Header{
		"Content-Type": {"application/json"}, "User-Agent": {"Rekindle"},
		"Webhook-Id": {m.ID}, "Webhook-Timestamp": {timestamp}, "Webhook-Signature": {m.sign(timestamp, secrets)},
	}
	client := http.Client{
		Transport: transports(m.PublicOnly), Timeout: Timeout,
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}
	resp, err := client.Do(req)
	if err != nil {
		return schemas.DeliveryTry{Error: m.explain(err)}
	}
	_ = resp.Body.Close() // the status is all that counts
	try := schemas.DeliveryTry{Status: resp.StatusCode}
	if class := try.Status / 100; class == 3 {
		try.Error = "redirects are not followed"
	} else if class != 2 {
		try.Error = "the receiver did not accept it"
	}
	return try
}

func (m Message) sign(timestamp string, secrets [][]byte) string {
	var signatures []string
	for _, secret := range secrets {
		mac := hmac.New(sha256.New, secret)
		mac.Write([]byte(m.ID + "." + timestamp + "."))
		mac.Write(m.Body)
		signatures = append(signatures, "v1,"+base64.StdEncoding.EncodeToString(mac.Sum(nil)))
	}
	return strings.Join(signatures, " ")
}

// A refusal is a transport's error for an address that it may not reach.
type refusal interface {
	error
	Reason() string
}

// explain uses its own words, since an error may quote the URL, the reply, or the address of a proxy.
func (m Message) explain(err error) string {
	if refused, ok := errors.AsType[refusal](err); ok && m.PublicOnly {
		return "not allowed: a guest chose this webhook, so it must be at a public address"
	} else if ok {
		// The policy is the runners', and so is its advice.
		return fmt.Sprintf("not allowed: %.200s", strings.ReplaceAll(refused.Reason(), "the runner", "the server"))
	}
	switch failure, _ := errors.AsType[net.Error](err); {
	case errors.As(err, new(*net.DNSError)):
		return "the host's name cannot be looked up"
	case errors.As(err, new(*tls.CertificateVerificationError)):
		return "the server does not trust the receiver's certificate"
	case errors.Is(err, syscall.ECONNREFUSED):
		return "the connection was refused"
	case failure != nil && failure.Timeout():
		return "no reply in time"
	}
	return "no valid reply"
}
