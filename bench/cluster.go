package main

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
)

// A clusterSetup is how the servers are run.
type clusterSetup struct {
	switches, settings []string // of tools/rocketmq/run cluster, and of each broker
	nameServers        string
	broker, pulls      string // for the notes
}

var (
	// The tuned cluster lets a pull be as large as a batch that is sent.
	tunedCluster = clusterSetup{
		settings:    []string{"maxTransferCountOnMessageInMemory=16384", "maxTransferBytesOnMessageInMemory=4194304"},
		nameServers: "127.0.0.1:9876;127.0.0.1:9877",
		broker:      "a master with sync flush and a synchronous replica",
		pulls:       "pulls of 4 MiB",
	}
	defaultCluster = clusterSetup{
		switches:    []string{"--defaults"},
		nameServers: "127.0.0.1:9876",
		broker:      "a broker at RocketMQ's defaults (async flush, no replica, timer on)",
		pulls:       "32 messages to a pull, which is the default",
	}

	// patience keeps a broker from refusing work while the other JVMs have the cores.
	patience = []string{"waitTimeMillsInSendQueue=20000", "osPageCacheBusyTimeOutMills=20000", "syncFlushTimeout=20000", "slaveTimeout=20000"}
)

func clusterRows() []row {
	return []row{
		{"cluster-default-write", "`cat` of 100 B lines into `append`, on a broker at its defaults", perSecond, defaultCluster.planWrite},
		{"cluster-default-read", "`cat messages`, 100 B, on a broker at its defaults", perSecond, defaultCluster.planRead},
		{"cluster-write", "`cat` of 100 B lines into `append`, on a replicated cluster", perSecond, tunedCluster.planWrite},
		{"cluster-read", "`cat messages`, 100 B, on a cluster that allows large pulls", perSecond, tunedCluster.planRead},
	}
}

func needsCluster(r row) bool { return strings.HasPrefix(r.name, "cluster-") }

// A clusterLoad is lines for one queue of broker-a, and a mount of that cluster.
type clusterLoad struct {
	load
	setup  clusterSetup
	mount  *daemon
	prefix string // of its topics' names, as two loads may share the cluster
	topics int
}

func (b *bench) newClusterLoad(setup clusterSetup) (l *clusterLoad, err error) {
	l = &clusterLoad{load: load{lines: lines{b.scaled(500_000), 100}}, setup: setup}
	dir, err := b.tempDir()
	if err != nil {
		return nil, err
	}
	if l.plain, err = b.writeFile(l.writePlain); err != nil {
		return nil, err
	}
	l.prefix = "bench-" + filepath.Base(dir) + "-"
	if !b.borrowsCluster {
		if err := b.startCluster(setup, dir); err != nil {
			return nil, err
		}
	}
	l.mount, err = b.mountBy(exec.Command(b.binary), "", "--namesrv", setup.nameServers, "--timeout", "30s", "--writable", "--state", filepath.Join(dir, "state"))
	b.note("Both use one queue of %s, all on this machine, for %d lines.", setup.broker, l.count)
	return l, err
}

// startCluster runs the servers until cleanup, with their files in dir.
func (b *bench) startCluster(setup clusterSetup, dir string) error {
	if err := os.WriteFile(filepath.Join(dir, "extra.conf"), []byte(strings.Join(slices.Concat(setup.settings, patience), "\n")+"\n"), 0o600); err != nil {
		return err
	}
	// The servers outlive the script for a moment, and the next cluster would take their ports for its own.
	b.cleanup(func() error {
		_, err := timed(bash(`for i in {1..600}; do [[ $(ss -Hltn) ]] || exit 0; sleep 0.1; done; ss -ltnp >&2; exit 1`))
		return err
	})
	// The rows have a network of their own already. The servers, and the command, die with the script.
	args := slices.Concat([]string{"cluster-inside", "--jit"}, setup.switches, []string{dir, "setpriv", "--pdeathsig", "KILL", "sleep", "infinity"})
	_, err := b.start(b.rocketMQTool(args...), " is running")
	return err
}

func (setup clusterSetup) planWrite(b *bench) ([]side, error) {
	l, err := b.newClusterLoad(setup)
	if err != nil {
		return nil, err
	}
	_, err = l.warmUp()
	b.note("The Java client sends one batch after another, which keeps their order, in the size that was fastest as it warmed up.")
	timing := func(name string, send sender) side {
		return side{name: name, measure: func(*bench) (float64, error) {
			_, took, err := l.fill(send)
			return l.rate(took), err
		}}
	}
	return []side{timing("mqfs", l.cat), timing("Java client", l.javaSender(b))}, err
}

func (setup clusterSetup) planRead(b *bench) ([]side, error) {
	l, err := b.newClusterLoad(setup)
	if err != nil {
		return nil, err
	}
	topic, err := l.warmUp()
	b.note("The broker allows %s. The Java client asks for the size that was fastest as it warmed up.", setup.pulls)
	return []side{
		{name: "mqfs", measure: func(b *bench) (float64, error) {
			// A daemon of its own has nothing cached.
			d, err := b.mountBy(exec.Command(b.binary), "", "--namesrv", setup.nameServers, "--timeout", "30s")
			if err != nil {
				return 0, err
			}
			rate, err := l.catOut(clusterFile(d, topic, "messages"))
			d.endProfile()
			return rate, errors.Join(err, l.matchFile(clusterFile(d, topic, "messages")))
		}},
		{name: "Java client", measure: func(b *bench) (float64, error) {
			return l.rocketRate(b.javaClient(setup, "pull", topic))
		}},
	}, err
}

func clusterFile(d *daemon, topic, name string) string {
	return d.path("topics", topic, "queues/broker-a.0", name)
}

// A sender sends the lines to a topic, and returns the seconds that it took.
type sender func(topic string) (float64, error)

func (l *clusterLoad) newTopic() (string, error) {
	l.topics++
	topic := fmt.Sprint(l.prefix, l.topics)
	return topic, os.Mkdir(l.mount.path("topics", topic), 0o700)
}

// warmUp writes and reads until the brokers' code is compiled, or whoever goes first would pay for that. It returns a full topic.
func (l *clusterLoad) warmUp() (topic string, err error) {
	for i := 0; i < 4 && err == nil; i++ {
		topic, _, err = l.fill(l.cat)
	}
	return topic, err
}

// fill times a sender on a new topic, and reads every body back.
func (l *clusterLoad) fill(send sender) (topic string, took float64, err error) {
	if topic, err = l.newTopic(); err != nil {
		return "", 0, err
	}
	if took, err = send(topic); err != nil {
		return "", 0, err
	}
	return topic, took, l.matchFile(clusterFile(l.mount, topic, "messages"))
}

func (l *clusterLoad) cat(topic string) (float64, error) {
	return timed(bash(`exec cat "$1" > "$2"`, l.plain, clusterFile(l.mount, topic, "append")))
}

func (l *clusterLoad) javaSender(b *bench) sender {
	return func(topic string) (float64, error) {
		scratch, err := l.newTopic()
		if err != nil {
			return 0, err
		}
		report, err := b.javaClient(l.setup, "send", topic, scratch, l.plain, strconv.Itoa(l.size))
		return report.Seconds, err
	}
}

func (b *bench) javaClient(setup clusterSetup, args ...string) (rocketReport, error) {
	report, err := b.java("Client.java", append([]string{setup.nameServers}, args...)...)
	if err == nil {
		b.note("In some round it chose %d messages to a request.", report.Batch)
	}
	return report, err
}
