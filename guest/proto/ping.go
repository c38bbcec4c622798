package proto

import (
	"fmt"
	"io"
)

// Ping has a guest show that it runs, after [Greeting] and before [NewClient].
func Ping(conn io.ReadWriter) error {
	const muxPing, muxACK = 2, 2
	header := [muxHeaderSize]byte{1: muxPing, 3: muxSYN}
	if _, err := conn.Write(header[:]); err != nil {
		return fmt.Errorf("ping the guest: %w", err)
	}
	if _, err := io.ReadFull(conn, header[:]); err != nil {
		return fmt.Errorf("ping the guest: %w", err)
	}
	if header != [muxHeaderSize]byte{1: muxPing, 3: muxACK} {
		return Violationf("a ping was answered with %x", header)
	}
	return nil
}
