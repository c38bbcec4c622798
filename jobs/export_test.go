package jobs

import (
	"context"
	"time"
)

// SweepOnce sweeps with no grace, as a server that is told to forget those ledgers would.
func (b *Backend) SweepOnce(ctx context.Context, forget ...string) error {
	return (&sweeper{Backend: b, retention: time.Hour, forget: forget}).sweep(ctx)
}

// Recount is what a server does at its start.
func (b *Backend) Recount(ctx context.Context) error { return b.recount(ctx) }

// AnswerDuplicate lets a test act between the steps of a resubmission.
var AnswerDuplicate = (*Backend).answerDuplicate

// KeepMarked is what a server does every few seconds.
func (b *Backend) KeepMarked(ctx context.Context) error { return b.keepMarked(ctx) }

// ExpireAll removes every task that has ended, as retention would.
func (b *Backend) ExpireAll(ctx context.Context) error {
	return (&reconciler{Backend: b}).expireTasks(ctx, time.Now().Add(time.Hour))
}

// FireSchedules is what a server does several times a second.
func (b *Backend) FireSchedules(ctx context.Context) error { return b.fireSchedules(ctx) }
