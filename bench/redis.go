package main

import "os/exec"

// A redis is a running server on 127.0.0.1.
type redis struct{ port string }

// startRedis starts an empty server whose append-only file is synced "everysec" or "always".
// It takes no snapshots and never rewrites that file, as either would only slow it.
func (b *bench) startRedis(appendfsync string) (redis, error) {
	dir, err := b.tempDir()
	if err != nil {
		return redis{}, err
	}
	port, err := freePort()
	if err != nil {
		return redis{}, err
	}
	_, err = b.start(exec.Command("redis-server", "--bind", "127.0.0.1", "--port", port, "--dir", dir, "--save", "",
		"--appendonly", "yes", "--appendfsync", appendfsync, "--auto-aof-rewrite-percentage", "0"), "Ready to accept")
	return redis{port}, err
}

// cli prepares a redis-cli command for this server.
func (r redis) cli(args ...string) *exec.Cmd {
	return exec.Command("redis-cli", append([]string{"-h", "127.0.0.1", "-p", r.port}, args...)...)
}
