package brokerconf

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"golang.org/x/text/encoding/unicode"

	"mqfs/engine"
)

func writeConf(t *testing.T, text string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "broker.conf")
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

func readConf(t *testing.T, text string) (Conf, engine.Settings, []string) {
	t.Helper()
	c, err := Read(nil, writeConf(t, text))
	if err != nil {
		t.Fatal(err)
	}
	return c, c.Settings, c.Notes
}

func TestEmptyBrokerConfHasRocketMQsDefaults(t *testing.T) {
	c, got, notes := readConf(t, "# nothing\n")
	want := engine.Settings{
		SegmentSize: 1 << 30, QueueFileSize: 6_000_000, IndexSlots: 5_000_000, IndexEntries: 20_000_000, MaxMessageSize: 4 << 20,
		Retention: 72 * time.Hour, DeleteWhen: []int{4}, UrgentRatio: 75, ForceCleanRatio: 85,
	}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Error(diff)
	}
	if !c.Async || c.Queues != 8 || c.Store != "~/store" || c.LogDirs != nil || notes != nil {
		t.Errorf("config %+v, notes %q", c, notes)
	}
}

func TestBrokerConfAsPeopleSaveIt(t *testing.T) {
	const plain = `storePathRootDir=/数据/${store}
brokerName=broker-a
storePathCommitLog=/a, /b
readOnlyCommitLogStorePaths=/c
mappedFileSizeCommitLog=65536
mappedFileSizeConsumeQueue=2000
maxHashSlotNum=101
maxIndexNum=1500
maxMessageSize=1024
fileReserveTime=48
deleteWhen=04;09
diskMaxUsedSpaceRatio=60
diskSpaceCleanForciblyRatio=70
flushDiskType=SYNC_FLUSH
messageIndexEnable=false
messageIndexSafe=true
defaultTopicQueueNums=4
listenPort=10912
brokerIP1=192.0.2.7
`
	want := engine.Settings{
		SegmentSize: 65536, QueueFileSize: 2000, IndexSlots: 101, IndexEntries: 1500, IndexOff: true, MaxMessageSize: 1024,
		Retention: 48 * time.Hour, DeleteWhen: []int{4, 9}, UrgentRatio: 60, ForceCleanRatio: 70,
	}
	wide, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(plain)
	if err != nil {
		t.Fatal(err)
	}
	for name, text := range map[string]string{
		"plain":           plain,
		"BOM, CRLF":       "\ufeff" + strings.ReplaceAll(plain, "\n", "\r\n"),
		"UTF-16":          wide,
		"spaces":          strings.NewReplacer("=", " = ", "\n", " \t\n  ").Replace(plain),
		"lower case":      strings.ToLower(plain),
		"Latin-1 comment": "# caf\xe9\n" + plain,
		"GBK comment":     "# \xc5\xe4\xd6\xc3\n" + plain,
	} {
		t.Run(name, func(t *testing.T) {
			c, got, notes := readConf(t, text)
			if diff := cmp.Diff(want, got); diff != "" {
				t.Error(diff)
			}
			if c.Store != "/数据/${store}" || !slices.Equal(c.LogDirs, []string{"/a", "/b", "/c"}) ||
				c.Async || c.Queues != 4 || c.Host.String() != "192.0.2.7:10912" || notes != nil {
				t.Errorf("config %+v, notes %q", c, notes)
			}
		})
	}
}

func TestBrokerConfEdges(t *testing.T) {
	_, s, notes := readConf(t, "flushIntervalCommitLog=1\nFlushIntervalCommitLog=2\ncleanFileForciblyEnable=false\n"+
		"diskSpaceCleanForciblyRatio=80\ndiskMaxUsedSpaceRatio=99\nfileReservedTime=0\nbrokerIP1=broker\nfileReservdTime=9")
	if s.ForceCleanRatio != 0 || s.UrgentRatio != 95 || s.Retention != time.Second {
		t.Errorf("settings %+v", s)
	}
	want := []string{
		"diskMaxUsedSpaceRatio=99 is taken as 95, since a broker holds it to 10..95",
		"brokerIP1=broker is not looked up, so new message ids name 127.0.0.1",
		"mqfs has no use for flushIntervalCommitLog, fileReservdTime",
	}
	if diff := cmp.Diff(want, notes); diff != "" {
		t.Error(diff)
	}
	if _, s, _ := readConf(t, "fileReservedTime=2147483647"); s.Retention != 0 {
		t.Errorf("the longest retention became %v", s.Retention)
	}
}

func TestBadBrokerConf(t *testing.T) {
	for text, want := range map[string]string{
		"fileReservedTime=72 # hours":           `fileReservedTime="72 # hours": give a whole number of hours`,
		"fileReservedTime=-1":                   `fileReservedTime="-1"`,
		"fileReservedTime=1\nfileReserveTime=2": "contradicts",
		"deleteWhen=":                           `deleteWhen=""`,
		"flushDiskType=SYNC":                    "ASYNC_FLUSH or SYNC_FLUSH",
		"mappedFileSizeCommitLog=100":           "at least 4 KiB",
		"maxMessageSize=4M":                     `maxMessageSize="4M"`,
		"maxHashSlotNum=500000000":              "maxHashSlotNum and maxIndexNum",
		"diskSpaceCleanForciblyRatio=0.85":      "whole number",
		"messageIndexSafe=yes":                  "true or false",
		"brokerIP1=192.0.2.999":                 "IP address",
		"listenPort=70000":                      "65535",
		`storePathRootDir="/data"`:              "without quotes",
		"storeType=tiered":                      "defaultRocksDB or default",
		`{"fileReservedTime": 1}`:               "not the name of a setting",
		strings.Repeat("#", 2<<20):              "over 1 MiB",
	} {
		path := writeConf(t, text)
		if _, err := Read(nil, path); err == nil || !strings.Contains(err.Error(), want) || !strings.Contains(err.Error(), path) {
			t.Errorf("%.50q: %v, want the file's name and %q", text, err, want)
		}
	}
}

func TestDoubtfulPathsAreRefusedUnlessTheyHoldMessages(t *testing.T) {
	t.Chdir(t.TempDir())
	if err := os.MkdirAll("used/commitlog", 0o700); err != nil {
		t.Fatal(err)
	}
	for text, want := range map[string]string{
		"storePathRootDir=/data":         "<nil>",
		"storePathRootDir=used":          "it is used because it holds messages",
		"storePathRootDir=new":           "is relative",
		"storePathRootDir=/data # large": "has a comment in it",
		"storePathRootDir=${HOME}/store": "variables are not expanded",
		`storePathCommitLog=D:\\log`:     "is a Windows path",
		"storePathRootDir=/caf\xe9":      "has bytes that are not UTF-8",
		"storePathCommitLog=/\xc5\xe4":   "has bytes that are not UTF-8",
		"storePathRootDir=/café":         "<nil>",
	} {
		c, _, _ := readConf(t, text)
		var warning string
		err := c.CheckPaths(true, func(format string, args ...any) { warning = fmt.Sprintf(format, args...) })
		if got := fmt.Sprint(warning, " ", err); !strings.Contains(got, want) || (warning == "") == strings.HasSuffix(text, "used") {
			t.Errorf("%s: %s; want %q", text, got, want)
		}
	}
}

func TestOtherLayoutsAreOnlyRead(t *testing.T) {
	for text, logDirs := range map[string][]string{
		"storeType=defaultRocksDB":   nil,
		"enableDLegerCommitLog=true": nil,
		"enableDLegerCommitLog=true\nstorePathRootDir=/s\nstorePathDLedgerCommitLog=/raft": {"/s/commitlog", "/raft"},
	} {
		conf, err := Read(nil, writeConf(t, text))
		if err != nil || !conf.OtherLayout || conf.Unwritable == "" || !slices.Equal(conf.LogDirs, logDirs) {
			t.Errorf("%q gives %+v, %v", text, conf, err)
		}
	}
}
