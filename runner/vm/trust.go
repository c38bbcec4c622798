package vm

import (
	"bytes"
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"slices"

	"github.com/rekindle-vm/rekindle/guest/proto"
)

const (
	// bundleFile is outside what checkpoints and committed images hold.
	bundleFile = "/run/rekindle/ca-certificates.crt"
	maxBundle  = 4 << 20
)

// trustVariables tell OpenSSL, Go, curl, git, Python, Node.js and others which authorities to trust.
var trustVariables = []string{
	"SSL_CERT_FILE", "CURL_CA_BUNDLE", "GIT_SSL_CAINFO", "REQUESTS_CA_BUNDLE", "NODE_EXTRA_CA_CERTS", "DENO_CERT", "AWS_CA_BUNDLE",
	"GRPC_DEFAULT_SSL_ROOTS_FILE_PATH",
}

// systemBundles are where Linux distributions keep theirs.
var systemBundles = []string{"/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt", "/etc/ssl/ca-bundle.pem", "/etc/ssl/cert.pem"}

// trustAuthority writes the file that those variables name. It holds the network's
// authority, and all that the guest would have trusted without it.
func (v *VM) trustAuthority(ctx context.Context) error {
	authority := v.config.Network.Authority
	if authority == nil {
		return nil
	}
	system, err := v.readFirst(ctx, systemBundles...)
	if system == nil { // its programs bring their own, which the variables would hide
		system = hostBundle()
	}
	bundles, read := [][]byte{authority.PEM(), system}, slices.Concat(systemBundles, []string{"", bundleFile})
	env := v.config.variables(Command{})
	for _, variable := range trustVariables {
		if name := env[variable]; err == nil && !slices.Contains(read, name) {
			var own []byte
			own, err = v.readFirst(ctx, resolve(name, v.config.workdir()))
			bundles, read = append(bundles, own), append(read, name)
		}
	}
	if err != nil {
		return err
	}
	return v.PutFile(ctx, bundleFile, new(fs.FileMode(0o644)), bytes.NewReader(bytes.Join(bundles, []byte("\n"))))
}

// readFirst returns nil if the guest has none of the files.
func (v *VM) readFirst(ctx context.Context, names ...string) ([]byte, error) {
	for _, name := range names {
		file, err := v.Open(ctx, name)
		if _, missing := errors.AsType[*proto.Error](err); missing {
			continue
		} else if err != nil {
			return nil, err
		}
		if !file.Info.Mode().IsRegular() || file.Info.Size() == 0 {
			_ = file.Close() // it never fails
			continue
		}
		content, err := io.ReadAll(io.LimitReader(file, maxBundle))
		return content, errors.Join(err, file.Close())
	}
	return nil, nil
}

func hostBundle() []byte {
	for _, name := range systemBundles {
		if content, err := os.ReadFile(name); err == nil {
			return content
		}
	}
	return nil
}
