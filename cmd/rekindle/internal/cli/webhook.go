package cli

import (
	"cmp"
	"context"
	"strconv"
	"time"

	"github.com/spf13/cobra"

	"github.com/rekindle-vm/rekindle/schemas"
)

// WebhookCommand returns `rekindle webhook`, with the command below it.
func WebhookCommand() *cobra.Command {
	secret := &cobra.Command{
		Use: "secret", Short: "Print the secret that signs an owner's webhooks",
		Args: argCount(0, 0, "no arguments"), ValidArgsFunction: cobra.NoFileCompletions,
	}
	owner := addOwnerFlag(secret)
	return withCommands(&cobra.Command{
		Use:     "webhook",
		Short:   "Get the secret that receivers verify webhooks with",
		Long:    "A task with a webhook has its final status sent there, signed as Standard Webhooks describes.",
		Example: "  export WEBHOOK_SECRET=$(rekindle webhook secret)",
	}, connected(secret, func(ctx context.Context, s session, _ []string) error {
		found, err := s.WebhookSecret(ctx, *owner)
		if err != nil {
			return err
		}
		return s.printLine(found.Secret)
	}))
}

func deliveries(status schemas.Status) table {
	if len(status.Deliveries) == 0 {
		return nil
	}
	rows := table{{}, {"WEBHOOK", "TYPE", "STATE", "TRIES", "NEXT TRY", "LAST TRY"}}
	for _, d := range status.Deliveries {
		next, last := "-", ""
		if !d.NextTryAt.IsZero() {
			next = d.NextTryAt.Local().Format(time.DateTime)
		}
		if len(d.Tries) > 0 {
			last = describeTry(d.Tries[len(d.Tries)-1])
		}
		rows.add(d.ID, d.Type, string(d.State), strconv.Itoa(len(d.Tries)), next, cmp.Or(last, "-"))
	}
	return rows
}

func describeTry(try schemas.DeliveryTry) string {
	if try.Status == 0 {
		return join(": ", ago(try.Time), try.Error)
	}
	return join(": ", ago(try.Time), "HTTP "+strconv.Itoa(try.Status), try.Error)
}
