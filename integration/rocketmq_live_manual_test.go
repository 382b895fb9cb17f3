//go:build rocketmq

package integration

import (
	"os"
	"regexp"
	"strings"
)

// manualPrints has a pattern for the output of each shell command in the manual's tables, by a word of the command.
// The first match counts.
var manualPrints = []struct{ word, pattern string }{
	{"uniq -c", `^ +1 new\n +2 paid\n$`},
	{"wc -l", `^3\n$`},
	{"json/", `"body":"tea"(?s:.*)"body":"scone"`},
	{"tags/", `^cake\nscone\n$`},
	{"at/1..2", `^cake\nscone\n$`},
	{"at/1", `^cake$`},
	{"TRACE", `^trace\n$`},
	{"keys/", `^tea\n$`},
	{"ids/", `^tea$`},
	{"consumequeue/", `\n2\t.*\tscone\n$`},
	{"ls topics/", `^0\n$`},
	{"ls topics", `\norders\n`},
	{"billing/orders/status", `(?m)^lag: +2\b`},
	{"orders/status", `\n0\t0\t3\t3\t`},
	{"checkpoint", `read-only`},
	{"*/lag", `groups/billing/orders/lag:2\n`},
	{"*/offset", `groups/billing/orders/offset:0 1\n`},
	{"orders/lag", `^0 1\n2\n$`},
	{"pending", `^0-0+1\n0-0+2\n$`},
	{"cat topics/orders/", `^tea\ncake\nscone\n$`},
}

// manualChanges has, for each row that changes the store, shell code that succeeds afterwards.
var manualChanges = map[string]string{
	"resetOffsetByTime":      `grep -x '0 [03]' groups/billing/orders/offset`, // its date may be past or to come
	"skipAccumulatedMessage": `grep -x 0 groups/billing/orders/lag`,
	"updateSubGroup":         `grep -x 3 groups/audit/orders/lag`,
	"cloneGroupOffset":       `grep -x '0 3' groups/audit/orders/offset`,
	"updateTopic":            `ls topics/refunds/queues | wc -l | grep -x 4`,
	"sendMessage":            `grep -x tea topics/refunds/messages`,
	"deleteSubGroup":         `test ! -e groups/audit`,
	"deleteTopic":            `test ! -e topics/refunds`,
	"deleteExpiredCommitLog": `test -z "$(cat topics/orders/messages)"`,
}

var codeSpan = regexp.MustCompile("`([^`]+)`( \\(5\\))?")

// checkManual holds the manual's tables of commands to mqadmin's help, and runs their shell commands. It ends the broker.
func checkManual(l *liveStore) {
	page, err := os.ReadFile("../docs/rocketmq.md")
	l.check(err)
	_, tables, _ := strings.Cut(string(page), "\n## mqadmin in the shell\n")
	tables, _, _ = strings.Cut(tables, "\n## ")

	l.createTopic("orders", 1)
	tea := l.produce(
		outgoing{Topic: "orders", Body: []byte("tea"), Tag: "new", Keys: []string{"order-42"}},
		outgoing{Topic: "orders", Body: []byte("cake"), Tag: "paid"},
		outgoing{Topic: "orders", Body: []byte("scone"), Tag: "paid"})[0]
	l.produce(outgoing{Topic: "RMQ_SYS_TRACE_TOPIC", Body: []byte("trace"), Keys: []string{tea.UniqKey}})
	l.consume(consuming{Group: "billing", Topic: "orders", Limit: 1})
	l.shows("cat groups/billing/orders/lag topics/RMQ_SYS_TRACE_TOPIC/messages", "2\ntrace\n")

	var changes []string
	runnable := false
	for line := range strings.Lines(tables) {
		cells := strings.Split(line, " | ")
		if cells[0] == "| mqadmin" {
			runnable = strings.HasPrefix(cells[1], "Shell")
		}
		if !strings.HasPrefix(line, "| `") {
			continue
		}
		var name string
		for _, span := range codeSpan.FindAllStringSubmatch(cells[0], -1) {
			name = strings.Fields(span[1])[0]
			checkAdminCommand(l, span[1], span[2] == "" || l.version == "5")
		}
		for _, span := range codeSpan.FindAllStringSubmatch(cells[1], -1) {
			code := strings.ReplaceAll(span[1], `\|`, "|")
			if after, ok := manualChanges[name]; ok && runnable {
				changes = append(changes, code, after)
			} else if runnable {
				checkPrinted(l, code, l.s.bash(`cd late; id=$1 unique=$2; `+code, tea.ID, tea.UniqKey))
			}
		}
	}
	if len(changes) != 2*len(manualChanges) {
		l.t.Fatalf("the manual's commands that change the store are not the test's: %q", changes)
	}
	l.kill()
	l.s.mount("--writable", "--config", "broker.conf", "--retention", "forever", "--force-clean-ratio", "off", "--queues", "1", "mnt")
	l.s.bash("cd mnt; set -x\n" + strings.Join(changes, "\n"))
}

func checkAdminCommand(l *liveStore, command string, exists bool) {
	words := strings.Fields(command)
	help := l.tryAdmin("help", words[0])
	if strings.Contains(help, "usage: mqadmin "+words[0]) != exists {
		l.t.Errorf("the manual is wrong about whether this version has %s: %.200s", words[0], help)
		return
	}
	for _, word := range words[1:] {
		if exists && strings.HasPrefix(word, "-") && !strings.Contains(help, "\n "+word+",") {
			l.t.Errorf("%s has no flag %s:\n%s", words[0], word, help)
		}
	}
}

func checkPrinted(l *liveStore, code, printed string) {
	for _, want := range manualPrints {
		if strings.Contains(code, want.word) {
			if !regexp.MustCompile(want.pattern).MatchString(printed) {
				l.t.Errorf("%s printed %q, which does not match %s", code, printed, want.pattern)
			}
			return
		}
	}
	l.t.Errorf("nothing checks the output of %s", code)
}
