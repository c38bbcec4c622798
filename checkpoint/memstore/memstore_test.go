package memstore_test

import (
	"testing"

	"github.com/rekindle-vm/rekindle/checkpoint/internal/storetest"
	"github.com/rekindle-vm/rekindle/checkpoint/memstore"
)

func TestConformance(t *testing.T) { storetest.Run(t, &memstore.Store{}) }

func TestFull(t *testing.T) { storetest.RunFull(t, &memstore.Store{MaxBytes: 2 << 20}) }
