package main

import (
	"fmt"
	"log"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
)

// natsModule is the newest release that builds with this module's version of Go.
const natsModule = "github.com/nats-io/nats-server/v2@v2.15.3"

// installPeers does all that needs the network. A peer that cannot be had fails only the rows that use it.
func (b *bench) installPeers() error {
	cache, err := os.UserCacheDir()
	if err != nil {
		return err
	}
	redis, nats := filepath.Join(cache, "mqfs/bench/redis-server"), filepath.Join(cache, "mqfs/bench/nats-server")
	if err := os.Setenv("PATH", os.Getenv("PATH")+":"+redis+"/bin:"+nats+"/bin"); err != nil {
		return err
	}
	install("redis-server", exec.Command("micromamba", "create", "--yes", "--quiet", "--prefix", redis,
		"--override-channels", "--channel", "conda-forge", "redis-server"))
	install("nats-server", exec.Command("env", "GOBIN="+nats+"/bin", "go", "install", natsModule))
	b.fetchRocketMQ()
	return installPythonRedis(filepath.Join(cache, "mqfs/bench/python"))
}

// installPythonRedis adds a directory to Python's path, and puts Redis's client there unless Python has it.
func installPythonRedis(dir string) error {
	if err := os.Setenv("PYTHONPATH", strings.TrimPrefix(os.Getenv("PYTHONPATH")+":"+dir, ":")); err != nil {
		return err
	}
	if exec.Command("python3", "-c", "import redis, hiredis").Run() == nil {
		return nil
	}
	log.Print("installing Redis's client for Python")
	if _, err := timed(exec.Command("python3", "-m", "pip", "install", "--quiet", "--upgrade", "--target", dir, "redis", "hiredis")); err != nil {
		log.Printf("cannot install Python's packages redis and hiredis, so do it yourself: %v", err)
	}
	return nil
}

func (b *bench) fetchRocketMQ() {
	if _, err := timed(b.rocketMQTool("fetch")); err != nil {
		log.Printf("cannot fetch RocketMQ: %v", err)
	}
}

func install(program string, installer *exec.Cmd) {
	if _, err := exec.LookPath(program); err == nil {
		return
	}
	log.Printf("installing %s", program)
	if _, err := timed(installer); err != nil {
		log.Printf("cannot install %s, so put it on PATH yourself: %v", program, err)
	}
}

// freePort finds a port for a peer on loopback.
func freePort() (string, error) {
	listener, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	if err != nil {
		return "", fmt.Errorf("cannot find a free port: %w", err)
	}
	return strconv.Itoa(int(listener.Addr().(*net.TCPAddr).AddrPort().Port())), listener.Close()
}
