package rig

import (
	"bufio"
	"fmt"
	"io"
	"net"
	"strings"
	"sync"
	"testing"

	"github.com/nats-io/nats.go"
)

// TapNATS records every message. The function that it returns stops it, and gives the record.
func TapNATS(t testing.TB, url string) func() string {
	conn, err := nats.Connect(url)
	check(t, err)
	t.Cleanup(conn.Close)
	all, err := conn.SubscribeSync(">")
	check(t, err)
	check(t, all.SetPendingLimits(-1, -1))
	check(t, conn.Flush())
	return func() string {
		end := nats.NewInbox()
		check(t, conn.Publish(end, nil))
		var record strings.Builder
		for {
			msg, err := all.NextMsg(Timeout)
			if check(t, err); msg.Subject == end {
				return record.String()
			}
			fmt.Fprintf(&record, "%s %v %s\n", msg.Subject, msg.Header, msg.Data)
		}
	}
}

// TapRedis does the same for every command, which shows more than the keys that are left.
func TapRedis(t testing.TB, network, address string) func() string {
	conn, err := net.Dial(network, address)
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
