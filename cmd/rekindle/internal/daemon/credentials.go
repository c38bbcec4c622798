package daemon

import (
	"bytes"
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"

	"github.com/rekindle-vm/rekindle/jobs/api"
)

// watchCredentials reads the tokens and certificates, and follows their files from then on.
func (d *Daemon) watchCredentials(ctx context.Context) (err error) {
	if d.cfg.TokenFile != "" {
		d.tokens = new(api.Tokens)
		err = d.watch("--token-file", d.setTokens, d.cfg.TokenFile)
	}
	if err == nil && d.cfg.TLSCert != "" {
		err = d.watch("--tls-cert and --tls-key", d.setCertificate, d.cfg.TLSCert, d.cfg.TLSKey)
	}
	if err != nil {
		return err
	}
	return d.watchStoreTLS(ctx)
}

func (d *Daemon) watchStoreTLS(context.Context) error {
	if d.cfg.StoreCA+d.cfg.StoreCert+d.cfg.StoreKey == "" {
		return nil
	}
	err := d.watch("--store-ca, --store-cert and --store-key", d.setStoreTLS, d.cfg.StoreCA, d.cfg.StoreCert, d.cfg.StoreKey)
	d.cfg.Stores.TLS = d.storeTLS.Load
	return err
}

func (d *Daemon) setTokens(files [][]byte) error {
	if err := d.tokens.Set(files[0]); err != nil {
		return fmt.Errorf("read token file %s: %w", d.cfg.TokenFile, err)
	}
	return nil
}

func (d *Daemon) setCertificate(files [][]byte) error {
	cert, err := parseKeyPair(d.cfg.TLSCert, files[0], files[1])
	if err == nil {
		d.certificate.Store(&cert)
	}
	return err
}

func (d *Daemon) setStoreTLS(files [][]byte) error {
	config := &tls.Config{MinVersion: tls.VersionTLS12}
	if d.cfg.StoreCA != "" {
		if err := checkWhole(d.cfg.StoreCA, files[0]); err != nil {
			return err
		}
		if config.RootCAs = x509.NewCertPool(); !config.RootCAs.AppendCertsFromPEM(files[0]) {
			return fmt.Errorf("%s holds no PEM certificate", d.cfg.StoreCA)
		}
	}
	if (d.cfg.StoreCert == "") != (d.cfg.StoreKey == "") {
		return errors.New("the certificate and its key go together")
	}
	if d.cfg.StoreCert != "" {
		cert, err := parseKeyPair(d.cfg.StoreCert, files[1], files[2])
		if err != nil {
			return err
		}
		config.Certificates = []tls.Certificate{cert}
	}
	d.storeTLS.Store(config)
	return nil
}

func parseKeyPair(path string, chain, key []byte) (tls.Certificate, error) {
	cert, err := tls.X509KeyPair(chain, key)
	if err != nil {
		return cert, fmt.Errorf("read %s and its key: %w", path, err)
	}
	return cert, checkWhole(path, chain)
}

// checkWhole refuses a PEM file that ends within a block. Go would use the blocks before it.
func checkWhole(path string, data []byte) error {
	for block := new(pem.Block); block != nil; {
		block, data = pem.Decode(data)
	}
	if bytes.Contains(data, []byte("-----")) {
		return fmt.Errorf("%s is cut short", path)
	}
	return nil
}
