package main

import (
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"os"
	"strings"
)

const (
	accessKeyEnv = "MQFS_ACCESS_KEY"
	secretKeyEnv = "MQFS_SECRET_KEY"
)

// credentials are those of RocketMQ's ACL. No error quotes the text that they came from.
type credentials struct {
	accessKey, secretKey string
	exposed              bool // their file is readable by all
}

// loadCredentials reads a file or, without one, the environment.
func loadCredentials(path string) (credentials, error) {
	c := credentials{accessKey: strings.TrimSpace(os.Getenv(accessKeyEnv)), secretKey: strings.TrimSpace(os.Getenv(secretKeyEnv))}
	if path == "" {
		if (c.accessKey == "") != (c.secretKey == "") {
			return c, fmt.Errorf("set both %s and %s, or neither", accessKeyEnv, secretKeyEnv)
		}
		return c, nil
	}
	text, mode, err := readSmallText(path)
	if err == nil {
		c, err = parseCredentials(string(text))
	}
	if err != nil {
		return c, fmt.Errorf("cannot use --credentials %s: %w", path, err)
	}
	c.exposed = mode.IsRegular() && mode&0o004 != 0
	return c, nil
}

// parseCredentials takes "name=value" or, as RocketMQ's tools.yml has it, "name: value".
// It is no job for a properties parser, which would take a secret's backslashes for escapes.
func parseCredentials(text string) (c credentials, err error) {
	fields := map[string]*string{
		"accesskey": &c.accessKey, strings.ToLower(accessKeyEnv): &c.accessKey,
		"secretkey": &c.secretKey, strings.ToLower(secretKeyEnv): &c.secretKey,
	}
	for line := range strings.FieldsFuncSeq(text, func(r rune) bool { return r == '\n' || r == '\r' }) {
		at := strings.IndexAny(line, "=:")
		field := fields[strings.ToLower(strings.TrimSpace(line[:max(at, 0)]))]
		if field == nil {
			continue
		}
		if *field != "" {
			return c, errors.New("it names more than one account; keep one")
		}
		*field = unquote(strings.TrimSpace(line[at+1:]))
	}
	if c.accessKey == "" || c.secretKey == "" {
		return c, errors.New("it needs the lines accessKey=NAME and secretKey=SECRET")
	}
	return c, nil
}

func unquote(value string) string {
	if n := len(value); n >= 2 && value[0] == value[n-1] && (value[0] == '"' || value[0] == '\'') {
		return value[1 : n-1]
	}
	return value
}

// loadTLS trusts the system's authorities unless given a file of others.
func loadTLS(caFile, certFile, keyFile string) (*tls.Config, error) {
	config := &tls.Config{MinVersion: tls.VersionTLS12}
	if caFile != "" {
		pem, _, err := readSmallText(caFile)
		if err != nil {
			return nil, fmt.Errorf("cannot read --tls-ca %s: %w", caFile, err)
		}
		if config.RootCAs = x509.NewCertPool(); !config.RootCAs.AppendCertsFromPEM(pem) {
			return nil, fmt.Errorf("--tls-ca %s holds no certificate; give a PEM file", caFile)
		}
	}
	if certFile == "" {
		if keyFile != "" {
			return nil, errors.New("--tls-key needs --tls-cert")
		}
		return config, nil
	}
	cert, _, err := readSmallText(certFile)
	if err != nil {
		return nil, fmt.Errorf("cannot read --tls-cert %s: %w", certFile, err)
	}
	key, _, err := readSmallText(cmp.Or(keyFile, certFile))
	if err != nil {
		return nil, fmt.Errorf("cannot read --tls-key %s: %w", keyFile, err)
	}
	pair, err := tls.X509KeyPair(cert, key)
	if err != nil {
		return nil, fmt.Errorf("cannot use --tls-cert %s with its key: %w", certFile, err)
	}
	config.Certificates = []tls.Certificate{pair}
	return config, nil
}
