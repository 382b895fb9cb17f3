package main

import (
	"fmt"
	"log"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
)

// installPeers does all that needs the network. A peer that cannot be had fails only the rows that use it.
func (b *bench) installPeers() error {
	cache, err := os.UserCacheDir()
	if err != nil {
		return err
	}
	for _, program := range []string{"redis-server", "nats-server"} {
		prefix := filepath.Join(cache, "mqfs", "bench", program)
		if err := os.Setenv("PATH", os.Getenv("PATH")+":"+filepath.Join(prefix, "bin")); err != nil {
			return err
		}
		if _, err := exec.LookPath(program); err == nil {
			continue
		}
		log.Printf("installing %s in %s", program, prefix)
		install := exec.Command("micromamba", "create", "--yes", "--quiet", "--prefix", prefix,
			"--override-channels", "--channel", "conda-forge", program)
		if _, err := timed(install); err != nil {
			log.Printf("cannot install %s; put it or micromamba on PATH: %v", program, err)
		}
	}
	if _, err := timed(b.rocketMQTool("fetch")); err != nil {
		log.Printf("cannot fetch RocketMQ: %v", err)
	}
	return nil
}

// freePort finds a port for a peer on loopback.
func freePort() (string, error) {
	listener, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	if err != nil {
		return "", fmt.Errorf("cannot find a free port: %w", err)
	}
	return strconv.Itoa(int(listener.Addr().(*net.TCPAddr).AddrPort().Port())), listener.Close()
}
