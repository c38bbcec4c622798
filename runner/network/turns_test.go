package network

import (
	"bytes"
	"testing"
	"testing/synctest"
	"time"
)

func TestWhoseTurnItIs(t *testing.T) {
	type word struct {
		after     time.Duration
		fromGuest bool
		data      []byte
	}
	record := func(kind byte, size int) []byte { return bytes.Repeat([]byte{kind}, size) }
	const trip = 30 * time.Millisecond
	get := word{0, true, []byte("GET /")}
	overTLS := func(more ...word) []word {
		return append([]word{{0, true, record(tlsHandshake, 500)}, {trip, false, record(tlsHandshake, 3000)}, {0, true, record(tlsData, 300)}}, more...)
	}
	for name, c := range map[string]struct {
		words  []word
		awaits bool
	}{
		"unused":          {nil, false},
		"asked":           {[]word{get}, true},
		"answered":        {[]word{get, {trip, false, []byte("OK")}}, false},
		"never answered":  {[]word{get, {maxReplyWait, false, nil}}, false},
		"session tickets": {overTLS(word{trip, false, record(tlsData, 510)}), true},
		"acknowledged":    {overTLS(word{time.Second, false, record(tlsData, 200)}, word{0, true, record(tlsData, 35)}), false},
	} {
		synctest.Test(t, func(t *testing.T) {
			var conn turns
			for _, w := range c.words {
				time.Sleep(w.after)
				conn.note(w.data, w.fromGuest)
			}
			if got := conn.awaitsReply(time.Now()); got != c.awaits {
				t.Errorf("%s: awaits a reply is %v", name, got)
			}
		})
	}
}
