package main

import (
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/pflag"

	"mqfs/cluster"
	"mqfs/cmd/mqfs/internal/files"
	"mqfs/cmd/mqfs/internal/parse"
	"mqfs/cmd/mqfs/internal/secrets"
)

// The flags that go only with a cluster, and only with a store.
var (
	clusterFlags = []string{"state", "cluster", "timeout", "credentials", "tls", "tls-ca", "tls-cert", "tls-key"}
	storeFlags   = []string{"store", "config", "cache", "segment-size", "retention", "delete-when", "force-clean-ratio"}
)

// clusterConfig is what the flags for a cluster ask for. load reads the files that they name into the Options.
type clusterConfig struct {
	cluster.Options
	credentialsFile           string
	useTLS                    bool
	caFile, certFile, keyFile string
}

// wanted reports whether the mount is to serve a cluster instead of a store.
func (k *clusterConfig) wanted() bool { return len(k.NameServers) > 0 }

// addClusterFlags adds the flags that say which cluster to serve, and how to reach it.
func (c *config) addClusterFlags() {
	k := &c.cluster
	c.addFlag("namesrv", "serve the cluster of the name servers at `HOST:PORT`, separated by commas, instead of a store", func(text string) error {
		addresses, err := parse.NameServers(text)
		k.NameServers = append(k.NameServers, addresses...)
		return err
	})
	c.addFlag("state", "keep a writable cluster mount's drafts and acknowledgements in `DIR`", parse.Into(&k.StateDir, parse.Path))
	c.addFlag("cluster", "keep groups, and changes to topics, to the cluster `NAME`, if the name servers know several",
		parse.Into(&k.Cluster, func(text string) (string, error) { return strings.TrimSpace(text), nil }))
	c.addFlag("timeout", "give up on a server after `AGE` (default 5s)", parse.Into(&k.Timeout, parse.PositiveAge))
	c.addFlag("credentials", "sign requests with the accessKey and secretKey in `FILE` (default $"+secrets.AccessKeyEnv+" and $"+secrets.SecretKeyEnv+")",
		parse.Into(&k.credentialsFile, parse.Path))
	c.flags.BoolVar(&k.useTLS, "tls", false, "use TLS, and verify the servers' certificates")
	c.addFlag("tls-ca", "use TLS, and trust only the authorities in this PEM `FILE`", parse.Into(&k.caFile, parse.Path))
	c.addFlag("tls-cert", "use TLS, and show the certificate in this PEM `FILE`", parse.Into(&k.certFile, parse.Path))
	c.addFlag("tls-key", "the PEM `FILE` with that certificate's key (default the same file)", parse.Into(&k.keyFile, parse.Path))
	c.startSection("namesrv", "Flags for a RocketMQ cluster")
}

// load refuses flags that do not go with a cluster, and reads the credentials and certificates.
func (k *clusterConfig) load(flags *pflag.FlagSet, texts files.Texts, writable bool, con console) (err error) {
	if i := slices.IndexFunc(storeFlags, flags.Changed); i >= 0 {
		return usagef("--%s is for a store, and --namesrv serves a cluster, which has settings of its own; give one", storeFlags[i])
	}
	if writable && k.StateDir == "" {
		return usagef("--writable on a cluster needs --state DIR, a directory of this mount's own for drafts and acknowledgements")
	}
	if k.StateDir != "" {
		if k.StateDir, err = files.RealPath(k.StateDir); err != nil {
			return fmt.Errorf("cannot find the state directory: %w", err)
		}
	}
	account, err := secrets.LoadCredentials(texts, k.credentialsFile)
	if err != nil {
		return usageError{err}
	}
	if account.WorldReadable {
		con.warn("other users can read the secret in %s; chmod 600 it", k.credentialsFile)
	}
	k.Writable, k.AccessKey, k.SecretKey = writable, account.AccessKey, account.SecretKey
	if k.useTLS || k.caFile != "" || k.certFile != "" || k.keyFile != "" {
		if k.TLS, err = secrets.LoadTLS(texts, k.caFile, k.certFile, k.keyFile); err != nil {
			return usageError{err}
		}
	}
	return nil
}
