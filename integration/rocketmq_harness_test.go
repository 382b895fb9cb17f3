//go:build rocketmq

package integration

import (
	"bufio"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"
)

const (
	rocketMQRun = "../tools/rocketmq/run"
	// jvmLimit allows for a JVM's start on a busy machine.
	jvmLimit = 2 * time.Minute
)

var rocketMQVersions = []string{"4", "5"}

// A broker listens on every interface, so the tests start again in a network namespace that has only loopback.
// Whatever needs the network is fetched first.
func init() {
	const mark = "MQFS_TEST_ISOLATED"
	if os.Getenv(mark) != "" {
		return
	}
	fetches := [][]string{{"go", "list", "-deps", "mqfs/cmd/mqfs"}}
	for _, version := range rocketMQVersions {
		fetches = append(fetches, []string{rocketMQRun, version, "fetch"}, []string{rocketMQRun, version, "archive"})
	}
	for _, fetch := range fetches {
		if output, err := exec.Command(fetch[0], fetch[1:]...).CombinedOutput(); err != nil {
			panic(fmt.Sprintf("%s: %v\n%s", fetch, err, output))
		}
	}
	unshare, err := exec.LookPath("unshare")
	if err == nil {
		args := append([]string{"unshare", "--net", "sh", "-ec", `ip link set lo up; exec "$@"`, "sh"}, os.Args...)
		err = syscall.Exec(unshare, args, append(os.Environ(), mark+"=1"))
	}
	panic(fmt.Sprintf("cannot make a network namespace: %v", err))
}

var (
	// clustersMade gives each cluster ports of its own. Nothing else listens in the namespace.
	clustersMade atomic.Int32
	// clusterSlots keeps JVMs from starving one another past the client's time limits.
	clusterSlots = make(chan struct{}, 3)
)

// freePorts returns the first of 50 ports.
func freePorts() int { return 10000 + 50*int(clustersMade.Add(1)) }

// eachRocketMQ runs a test against each version, in parallel, with a sandbox and a cluster of its own.
func eachRocketMQ(t *testing.T, test func(t *testing.T, s *sandbox, r *rocketMQ)) {
	t.Parallel()
	for _, version := range rocketMQVersions {
		t.Run("v"+version, func(t *testing.T) {
			t.Parallel()
			s := newSandbox(t)
			test(t, s, newRocketMQ(t, s, version))
		})
	}
}

// rocketMQ is a name server, a client and mqadmin in one JVM, and at most one broker in another.
// The broker is broker-a in DefaultCluster. Logs are in the sandbox's rocketmq directory.
type rocketMQ struct {
	t          testing.TB
	s          *sandbox
	version    string // "4" or "5"
	port       int    // the name server's; the broker's are the next few
	nameServer string
	address    string // the broker's, for mqadmin -b

	broker *jvm
	booted time.Time // the broker
	driver *jvm
}

// jvm is a process that the run command started.
type jvm struct {
	*exec.Cmd
	stdin   io.Writer
	stdout  *bufio.Reader
	calling sync.Mutex
}

func newRocketMQ(t testing.TB, s *sandbox, version string) *rocketMQ {
	clusterSlots <- struct{}{}
	r := &rocketMQ{t: t, s: s, version: version, port: freePorts()}
	r.nameServer, r.address = fmt.Sprint("127.0.0.1:", r.port), fmt.Sprint("127.0.0.1:", r.port+3)
	t.Cleanup(func() {
		r.broker.end(syscall.SIGKILL)
		r.driver.end(syscall.SIGKILL)
		<-clusterSlots
		if t.Failed() {
			t.Log(s.bash(`cd rocketmq; tail -n 20 *.err; grep -sE ' (WARN|ERROR) ' broker.log | tail -n 30 | cut -c-300 || true`))
		}
	})
	s.bash(`mkdir -p rocketmq`)
	r.driver = r.launch("driver", fmt.Sprint(r.port))
	return r
}

// command is the run command for a part such as "mqadmin", in a JVM of its own.
func (r *rocketMQ) command(part string, args ...string) *exec.Cmd {
	return r.commandIn(r.s.path("rocketmq"), part, args...)
}

func (r *rocketMQ) commandIn(home, part string, args ...string) *exec.Cmd {
	cmd := exec.Command(rocketMQRun, append([]string{r.version, part, home}, args...)...)
	cmd.Env = append(os.Environ(), "TZ=UTC", "NAMESRV_ADDR="+r.nameServer)
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	return cmd
}

func (r *rocketMQ) launch(part string, args ...string) *jvm {
	return r.launchIn(r.s.path("rocketmq"), part, args...)
}

func (r *rocketMQ) launchIn(home, part string, args ...string) *jvm {
	cmd := r.commandIn(home, part, args...)
	stderr, err := os.Create(filepath.Join(home, part+".err"))
	r.check(err)
	defer func() { _ = stderr.Close() }()
	cmd.Stderr = stderr
	stdin, err := cmd.StdinPipe()
	r.check(err)
	stdout, err := cmd.StdoutPipe()
	r.check(err)
	r.check(cmd.Start())
	return &jvm{Cmd: cmd, stdin: stdin, stdout: bufio.NewReader(stdout)}
}

// limit kills the JVM unless the function returned is called in time.
func (j *jvm) limit() (stop func() bool) {
	return time.AfterFunc(jvmLimit, func() { _ = j.Process.Kill() }).Stop
}

func (j *jvm) end(signal syscall.Signal) {
	if j == nil {
		return
	}
	defer j.limit()()
	_ = j.Process.Signal(signal) // it may have ended already
	_ = j.Wait()                 // a signal is never a success
}

func (r *rocketMQ) check(err error) {
	r.t.Helper()
	if err != nil {
		r.t.Fatal(err)
	}
}

// configure writes ./broker.conf, which mqfs can take too, for a store in the sandbox. Later lines win.
// Its files are small, and nothing is deleted unless the lines ask for that.
func (r *rocketMQ) configure(store string, lines ...string) {
	conf := append([]string{
		"storePathRootDir=" + r.s.path(store), "namesrvAddr=" + r.nameServer,
		"brokerName=broker-a", "brokerIP1=127.0.0.1", "brokerIP2=127.0.0.1",
		fmt.Sprint("listenPort=", r.port+3), fmt.Sprint("haListenPort=", r.port+4),
		"mappedFileSizeCommitLog=1048576", "mappedFileSizeConsumeQueue=2000", "maxHashSlotNum=1000", "maxIndexNum=4000",
		"maxMessageSize=524288", "mappedFileSizeTimerLog=1048576",
		"timerFlushIntervalMs=60000", "transactionMetricFlushInterval=500", // or version 5 is never idle
		"fileReservedTime=87600", "cleanFileForciblyEnable=false", "diskMaxUsedSpaceRatio=95",
		"flushConsumerOffsetInterval=200", "waitTimeMillsInSendQueue=20000", "osPageCacheBusyTimeOutMills=20000",
	}, lines...)
	r.check(os.WriteFile(r.s.path("broker.conf"), []byte(strings.Join(conf, "\n")+"\n"), 0o600))
}

// start runs a broker as configure describes, and returns once clients can find it.
func (r *rocketMQ) start(store string, lines ...string) {
	r.t.Helper()
	if r.broker != nil {
		r.t.Fatal("a broker is running already")
	}
	r.configure(store, lines...)
	r.eventually("the name server listens", func() bool {
		conn, err := net.Dial("tcp", r.nameServer)
		return err == nil && conn.Close() == nil
	})
	r.broker = r.launch("broker", r.s.path("broker.conf"))
	r.awaitBoot(r.broker)
	r.booted = time.Now()
	r.awaitRoute("TBW102")
}

func (r *rocketMQ) awaitBoot(server *jvm) {
	r.t.Helper()
	defer server.limit()()
	for said := ""; !strings.Contains(said, "boot success"); {
		line, err := server.stdout.ReadString('\n')
		if said += line; err != nil {
			r.t.Fatalf("%s did not start: %v\n%s", server.Args[1:], err, said)
		}
	}
	go func() { _, _ = io.Copy(io.Discard, server.stdout) }()
}

// awaitFirstCleaning lets other tests work until the broker's cleaner begins, a minute after its start.
func (r *rocketMQ) awaitFirstCleaning() {
	<-clusterSlots
	time.Sleep(time.Until(r.booted.Add(time.Minute)))
	clusterSlots <- struct{}{}
}

// stop ends the broker cleanly, which takes seconds.
func (r *rocketMQ) stop() {
	r.t.Helper()
	broker := r.broker
	r.broker = nil
	if broker.end(syscall.SIGTERM); broker.ProcessState.ExitCode() != 128+int(syscall.SIGTERM) {
		r.t.Fatalf("the broker ended with %v", broker.ProcessState)
	}
}

// kill ends the broker with SIGKILL.
func (r *rocketMQ) kill() {
	r.broker.end(syscall.SIGKILL)
	r.broker = nil
}

// eventually repeats a check until it holds.
func (r *rocketMQ) eventually(what string, holds func() bool) {
	r.t.Helper()
	for deadline := time.Now().Add(jvmLimit); !holds(); time.Sleep(50 * time.Millisecond) {
		if time.Now().After(deadline) {
			r.t.Fatalf("gave up waiting until %s", what)
		}
	}
}

// The types below are the driver's requests and replies, which tools/rocketmq/README.md describes.

type outgoing struct {
	Topic       string            `json:"topic"`
	Broker      string            `json:"broker,omitempty"` // broker-a if empty
	Queue       int               `json:"queue"`
	Body        []byte            `json:"body"`
	Keys        []string          `json:"keys,omitempty"`
	Tag         string            `json:"tag,omitempty"`
	Properties  map[string]string `json:"properties,omitempty"`
	DelayLevel  int               `json:"delayLevel,omitempty"`
	Transaction string            `json:"transaction,omitempty"` // commit, rollback or open; the client picks the queue
}

type producing struct {
	Messages    []outgoing `json:"messages"`
	Codec       string     `json:"codec,omitempty"` // ZLIB, LZ4 or ZSTD, for bodies from 4 KiB
	Batch       bool       `json:"batch,omitempty"`
	PauseMillis int        `json:"pauseMillis,omitempty"`
}

type sent struct {
	ID, UniqKey         string
	Queue               int
	Offset, AckedMillis int64
}

type consuming struct {
	Group    string `json:"group"`
	Topic    string `json:"topic"`
	Tags     string `json:"tags,omitempty"`     // such as "a || b"
	Limit    int    `json:"limit,omitempty"`    // for each queue
	SendBack int    `json:"sendBack,omitempty"` // the delay level of a retry, or -1 for a dead letter

	FromMinimum bool `json:"fromMinimum,omitempty"` // start at the broker's minimum offsets, not the group's
}

type received struct {
	Topic, Broker, ID                string
	Queue, Reconsumes                int
	Offset, BornMillis, StoredMillis int64
	Body                             []byte
	Properties                       map[string]string
}

type driverRequest struct {
	Mqadmin []string   `json:"mqadmin,omitempty"`
	Produce *producing `json:"produce,omitempty"`
	Consume *consuming `json:"consume,omitempty"`
	Listen  *listening `json:"listen,omitempty"`
}

type driverReply struct {
	Output, Error string
	Sent          []sent
	Received      []received
}

func (r *rocketMQ) call(request driverRequest) (reply driverReply) {
	r.t.Helper()
	r.driver.calling.Lock()
	defer r.driver.calling.Unlock()
	defer r.driver.limit()()
	r.check(json.NewEncoder(r.driver.stdin).Encode(request))
	line, err := r.driver.stdout.ReadBytes('\n')
	if err != nil {
		r.t.Fatalf("the driver ended, as it does when mqadmin dislikes its flags %q: %v", request.Mqadmin, err)
	}
	r.check(json.Unmarshal(line, &reply))
	if reply.Error != "" {
		r.t.Fatalf("the Java client: %s", reply.Error)
	}
	return reply
}

// tryAdmin runs mqadmin and returns all that it printed, a failure included.
// Its own time limit is too short for a server's first request on a busy machine, so then it runs again.
func (r *rocketMQ) tryAdmin(args ...string) (output string) {
	r.t.Helper()
	for range 5 {
		if output = r.call(driverRequest{Mqadmin: args}).Output; !strings.Contains(output, "RemotingTimeoutException") {
			break
		}
	}
	return output
}

// admin runs an mqadmin command that must succeed.
func (r *rocketMQ) admin(args ...string) string {
	r.t.Helper()
	output := r.tryAdmin(args...)
	if strings.Contains(output, "Exception") {
		r.t.Fatalf("mqadmin %s:\n%.3000s", strings.Join(args, " "), output)
	}
	return output
}

// createTopic makes a topic. Producing to an unknown one makes it too, with four queues.
func (r *rocketMQ) createTopic(topic string, queues int) {
	r.t.Helper()
	r.admin("updateTopic", "-b", r.address, "-t", topic, "-r", fmt.Sprint(queues), "-w", fmt.Sprint(queues))
	r.awaitRoute(topic)
}

// awaitRoute waits until the broker has told the name server of a topic.
func (r *rocketMQ) awaitRoute(topic string) {
	r.t.Helper()
	r.eventually("the name server knows "+topic, func() bool {
		return slices.Contains(strings.Fields(r.tryAdmin("topicList")), topic)
	})
}

// produce sends messages one by one.
func (r *rocketMQ) produce(messages ...outgoing) []sent {
	r.t.Helper()
	return r.produceWith(producing{Messages: messages})
}

func (r *rocketMQ) produceWith(request producing) []sent {
	r.t.Helper()
	return r.call(driverRequest{Produce: &request}).Sent
}

// consume reads each queue in turn from the group's offset to its end, and commits that.
func (r *rocketMQ) consume(request consuming) []received {
	r.t.Helper()
	r.awaitRoute(request.Topic)
	return r.call(driverRequest{Consume: &request}).Received
}
