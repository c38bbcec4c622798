package schemas

import (
	"net/url"
	"time"
)

const maxURL = 2048

// DeliveryState is where a delivery stands.
type DeliveryState string

// The states of a delivery. The last two are final.
const (
	DeliveryPending   DeliveryState = "pending"
	DeliveryDelivered DeliveryState = "delivered"
	DeliveryFailed    DeliveryState = "failed"
)

// Delivery is the sending of one end of a task to its webhook.
type Delivery struct {
	ID        string        `json:"id" doc:"The webhook-id of each of its tries."`
	Type      string        `json:"type" enum:"task.succeeded,task.failed,task.cancelled"`
	State     DeliveryState `json:"state" enum:"pending,delivered,failed"`
	Tries     []DeliveryTry `json:"tries,omitempty"`
	NextTryAt time.Time     `json:"next_try_at,omitzero"`
}

// DeliveryTry is one request to a webhook.
type DeliveryTry struct {
	Time   time.Time `json:"time" doc:"When it ended."`
	Status int       `json:"status,omitempty" doc:"The HTTP status of the reply, if there was one."`
	Error  string    `json:"error,omitempty" doc:"Why it failed."`
}

// WebhookPayload is the body that a webhook gets.
type WebhookPayload struct {
	Type      string    `json:"type"`
	Timestamp time.Time `json:"timestamp"` // when the task ended
	Data      Status    `json:"data"`      // as it was then, without deliveries
}

// WebhookSecret is what an owner's receivers verify requests with.
type WebhookSecret struct {
	Owner  string `json:"owner"`
	Secret string `json:"secret" doc:"whsec_ and then base64, as the libraries of Standard Webhooks take it."`
}

// checkWebhook never quotes the URL, which may hold a token.
func checkWebhook(address string) error {
	if u, err := url.Parse(address); address != "" && (err != nil || u.Scheme != "http" && u.Scheme != "https" || u.Hostname() == "") {
		return invalid("webhook", "must be a URL such as https://example.com/hooks/rekindle")
	}
	return checkText("webhook", address, maxURL)
}
