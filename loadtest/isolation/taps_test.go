package isolation

import (
	"bufio"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"

	"github.com/nats-io/nats.go"

	"github.com/rekindle-vm/rekindle/loadtest/internal/rig"
)

// tapNATS records every message. The function that it returns stops it, and gives the record.
func (s *service) tapNATS(t *testing.T) func() string {
	conn := s.connectNATS(t)
	all, err := conn.SubscribeSync(">")
	check(t, err)
	check(t, all.SetPendingLimits(-1, -1))
	check(t, conn.Flush())
	return func() string {
		end := nats.NewInbox()
		check(t, conn.Publish(end, nil))
		var record strings.Builder
		for {
			msg, err := all.NextMsg(rig.Timeout)
			if check(t, err); msg.Subject == end {
				return record.String()
			}
			fmt.Fprintf(&record, "%s %v %s\n", msg.Subject, msg.Header, msg.Data)
		}
	}
}

// tapRedis does the same for every command, which shows more than the keys that are left.
func (s *service) tapRedis(t *testing.T) func() string {
	conn, err := net.Dial("tcp", s.redis)
	check(t, err)
	var reading sync.WaitGroup
	t.Cleanup(func() {
		_ = conn.Close() // it only ends the reading
		reading.Wait()
	})
	_, err = io.WriteString(conn, "MONITOR\r\n")
	check(t, err)
	lines := bufio.NewReader(conn)
	_, err = lines.ReadString('\n')
	check(t, err)

	var record strings.Builder
	reading.Go(func() { _, _ = lines.WriteTo(&record) }) // a short record counts as a blind search
	return func() string {
		_, err := io.WriteString(conn, "QUIT\r\n")
		check(t, err)
		reading.Wait()
		return record.String()
	}
}

// tapTraces collects the spans of the daemons that start later, as protobuf, which
// leaves text as it is. The function that it returns gives those that have arrived.
func tapTraces(t *testing.T) func() string {
	var (
		mu     sync.Mutex
		record strings.Builder
	)
	collector := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		mu.Lock()
		defer mu.Unlock()
		_, _ = io.Copy(&record, r.Body) // a short record counts as a blind search
	}))
	t.Cleanup(collector.Close)
	t.Setenv("OTEL_EXPORTER_OTLP_ENDPOINT", collector.URL)
	t.Setenv("OTEL_BSP_SCHEDULE_DELAY", "200")
	return func() string {
		mu.Lock()
		defer mu.Unlock()
		return record.String()
	}
}
