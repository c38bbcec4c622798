package chaos

import (
	"slices"

	"github.com/rekindle-vm/rekindle/schemas"
)

// webhook compares what the receiver got with the task's end, and with its status.
func (c *checker) webhook() {
	deliveries := c.Status.Deliveries
	if !c.Webhook {
		c.require(len(deliveries)+len(c.WebhookTries) == 0, oneWebhook, "it has no webhook, and one was called")
		return
	}
	if !c.require(len(deliveries) == 1 && deliveries[0].State == schemas.DeliveryDelivered, oneWebhook, "its deliveries are %+v", deliveries) {
		return
	}
	for _, try := range c.WebhookTries {
		c.require(try.Verified, oneWebhook, "a try of %s has a wrong signature", try.ID)
		c.require(try.ID == deliveries[0].ID && try.Type == "task."+string(c.Status.State) && try.EndedAt.Equal(c.Status.EndedAt), oneWebhook,
			"it is %s since %s with the delivery %s, and the receiver got %+v", c.Status.State, c.Status.EndedAt, deliveries[0].ID, try)
	}
	c.require(slices.ContainsFunc(c.WebhookTries, func(try WebhookTry) bool { return try.Accepted }), oneWebhook, "the receiver accepted none of %d tries", len(c.WebhookTries))
}

// sharedWebhookIDs finds the ends that a receiver would take for repeats of others.
func sharedWebhookIDs(tasks []*TaskHistory) (found []Violation) {
	first := map[string]string{}
	for _, task := range tasks {
		for _, delivery := range task.Status.Deliveries {
			if other, taken := first[delivery.ID]; taken {
				found = append(found, Violation{oneWebhook, task.ID, "its webhook-id is also that of " + other})
			}
			first[delivery.ID] = task.ID
		}
	}
	return found
}
