// Package wire encodes the JSON that Rekindle stores and publishes.
package wire

import (
	"bytes"
	"encoding/json"
)

// Marshal is json.Marshal without HTML escaping, which would alter users' JSON
// and could grow it sixfold, past the size of a NATS message.
func Marshal(v any) ([]byte, error) {
	var buf bytes.Buffer
	enc := json.NewEncoder(&buf)
	enc.SetEscapeHTML(false)
	if err := enc.Encode(v); err != nil {
		return nil, err
	}
	return bytes.TrimSuffix(buf.Bytes(), []byte("\n")), nil
}
