package attempt

import (
	"context"
	"errors"
	"sync"

	"github.com/rekindle-vm/rekindle/checkpoint"
	"github.com/rekindle-vm/rekindle/jobs/ledger"
	"github.com/rekindle-vm/rekindle/schemas"
)

// loans lets the attempt's checkpoints name the stored files of the tasks that it has taken from.
type loans struct {
	mu sync.Mutex
	// lenders is the record's list, once this attempt has added to it. The writer knows of the first few.
	lenders []checkpoint.Scope
	known   int
}

// borrow records a loan, before the guest is given the files.
func (a *Attempt) borrow(ctx context.Context, source *ledger.Entry, scopes []checkpoint.Scope) error {
	if scopes == nil || source.State != schemas.StateSucceeded {
		return nil
	}
	a.loans.mu.Lock()
	defer a.loans.mu.Unlock()
	lenders, err := RetryValue(ctx, func() ([]checkpoint.Scope, error) { return a.Claim.Borrow(ctx, &source.Record, scopes) })
	if err == nil {
		a.loans.lenders = lenders
	}
	return err
}

// catchUpOnLoans gives the writer the packs of each new lender. Those of earlier attempts count
// too, since a snapshot may hold files that were taken then, and are in no checkpoint yet.
func (c *Checkpoints) catchUpOnLoans(ctx context.Context) error {
	c.loans.mu.Lock()
	defer c.loans.mu.Unlock()
	if c.loans.lenders == nil {
		c.loans.lenders = c.Claim.Entry.Lenders
	}
	for _, lender := range c.loans.lenders[c.loans.known:] {
		records, err := RetryValue(ctx, func() (map[string]*ledger.Record, error) { return c.Host.Backend.Ledger.Records(ctx, lender.ID) })
		if r := records[lender.ID]; err == nil && r != nil && r.Scope() == lender {
			err = c.writer.Borrow(ctx, r.FinalFiles, c.loans.lenders)
		}
		if err != nil && !errors.Is(err, checkpoint.ErrNotFound) { // the guest has the files, so they can be stored again
			return err
		}
		c.loans.known++
	}
	return nil
}
