package integration

import (
	"fmt"
	"os"
	"regexp"
	"strings"
	"testing"
)

// orders is a topic of two queues, which the group billing has read to its end.
const orders = `mkdir -p mq/topics/orders/queues/1
	echo tea > mq/topics/orders/keys/b
	echo '{"body":"cake","tag":"rush","queue":1,"properties":{"table":"4"}}' > mq/json/topics/orders/append
	mkdir -p mq/groups/billing/orders
	rm mq/groups/billing/orders/pending/*
	`

// recipes has a script for each section of the page, in which "step N" runs the section's Nth block of commands.
var recipes = map[string]struct{ script, want string }{
	"A job queue for cron": {`mkdir reports; for i in $(seq 40); do seq $i > "reports/day $i.csv"; done
		step 1; step 2; g=~/mq/groups/workers/jobs
		until test -n "$(ls $g/dead)"; do step 3 2>> complaints; sleep 0.1; done
		grep -c summary.csv complaints; echo total > summary.csv; step 4; cd; step 3
		for f in reports/*.csv summary.csv; do zcat "$f.gz" | cmp - "$f"; done
		cat $g/lag; find $g/claimed $g/dead -type f`,
		"3\nreason\tattempts\nreturned\t3\n0\n"},
	"A job queue that empties itself": {`mkdir incoming packed; for i in $(seq 5); do head -c 900000 /dev/zero > incoming/$i; done
		step 1; step 2; cd; zcat packed/* | wc -c
		while test -s mq/topics/uploads/messages; do sleep 0.05; done; cut -f 2-4 mq/topics/uploads/status | sed -n 2p`,
		"4500000\n5\t5\t0\n"},
	"Erasing a person's data": {orders + `cd mq; echo 'soup for ada@example.org' > topics/orders/inbox/customer-17; echo pie > topics/orders/append
		mkdir groups/billing/orders/outbox/failed; mv groups/billing/orders/outbox/{customer-17,failed/}
		cat topics/orders/keys/customer-17 > topics/orders/append
		step 1; wc -l < ~/ids; step 2; cat topics/*/messages
		cd; mqfs unmount mq > /dev/null; grep -rla -e customer-17 -e ada@ store || echo nowhere`,
		"2\ntea\ncake\npie\nnowhere\n"},
	"A consumer of a spool folder": {`step 1; in=mq/topics/invoices/inbox; echo '<total>7</total>' > $in/good.xml; echo torn > $in/bad.xml
		step 2; cat mq/topics/%DLQ%erp/keys/bad.xml
		step 3; echo more > $in/next.xml; mkdir spool/imported; mv spool/next.xml spool/imported/
		cat mq/groups/erp/invoices/lag; find spool/ -type f`,
		"<total>7</total>\ntorn\n0\n"},
	"A scanner that writes page by page": {`step 1; cd mq/topics/scans; ls inbox; wc -c < messages
		echo 0 > settings/quiet; until test -e queues/0/at/0; do sleep 0.05; done; cat queues/0/at/0`,
		"letter.txt\n0\npage one\npage two\n"},
	"An SFTP drop": {`server=$(ls /usr/lib/openssh/sftp-server /usr/libexec/{openssh/,}sftp-server /usr/lib/ssh/sftp-server 2> /dev/null | head -n 1) || true
		sftp() { command sftp -D "${server:?}" "${@:1:$#-1}"; } # the server's own program stands in for the host
		head -c 300000 /dev/urandom > invoice-7.xml; echo >> invoice-7.xml
		step 1; step 2 > /dev/null; step 3 | cmp - invoice-7.xml
		head -c 1000 invoice-7.xml > drop/invoice-7.xml.part
		sed -i 's/^put/reput/' step2; step 2 > /dev/null
		cmp mq/topics/invoices/queues/0/at/1 invoice-7.xml; ls -A drop/; jq -c .keys mq/json/topics/invoices/messages`,
		"[\"invoice-7.xml\"]\n[\"invoice-7.xml\"]\n"},
	"A program's log": {`step 1; test -L billing.log`, "ERROR:root:card declined\n"},
	"Replay from a time": {orders + `step 1; step 2; cat mq/groups/billing/orders/lag; step 3; cat mq/keys/b mq/topics/orders/tags/rush`,
		"tea\ncake\ntea\ncake\n2\ntea\ntea\ncake\ncake\n"},
	"Copying a topic": {orders + `step 1; step 2
		kept() { jq -c '[.queue, .born, .tag, .keys, .properties, .body]' json/topics/$1/messages; }
		diff <(kept orders) <(kept archive); cat topics/{archive,urgent}/messages`,
		"tea\ncake\ncake\n"},
	"mv": {orders + `mkdir done; echo '<order/>' > order-9.xml; step 1; test ! -e order-9.xml; cat done/*-order-9.xml mq/groups/billing/orders/lag
		mv mq/topics/orders/queues/1/messages moved; grep cake moved; test -z "$(cat mq/topics/orders/queues/1/messages)"`,
		"<order/>\n0\ncake\n"},
	"tar": {orders + `mkdir -p in/may; echo one > in/may/1; tar -cf batch.tar -C in may
		step 1; cat mq/keys/may%2F1; step 2; tar -xzf orders.tar.gz; jq -r .body orders/queues/*/messages | sort
		step 3; mkdir restored; tar -xf store.tar.gz -C restored; mqfs mount --daemon --store restored/store again > /dev/null
		cat again/topics/orders/messages; mqfs unmount again > /dev/null`,
		"one\n\ncake\none\ntea\ntea\ncake\none\n"},
	"rsync": {orders + `mkdir outgoing; echo one > outgoing/a; step 1; step 1; cat mq/keys/a; ls outgoing
		step 2; cat incoming/a mq/groups/billing/orders/lag`,
		"one\none\n0\n"},
	"tail -F": {`mkdir mq/topics/orders; queue=mq/topics/orders/queues/0; seq 2 > $queue/append
		seen() { until grep -qsx $1 out; do sleep 0.05; done; }
		bash -c "exec $(cat step1)" > out 2> /dev/null & trap "kill $!" EXIT
		seen 2; rm $queue/messages; echo 3 > $queue/append; seen 3; uniq out`,
		"2\n3\n"},
}

var (
	codeBlock = regexp.MustCompile("(?s)```\\w+\n(.*?)```")
	cronTimes = regexp.MustCompile(`^(\* ){5}`)
)

func TestRecipes(t *testing.T) {
	t.Parallel()
	page, err := os.ReadFile("../docs/recipes.md")
	if err != nil {
		t.Fatal(err)
	}
	sections := strings.Split(string(page), "\n## ")[1:]
	if len(sections) != len(recipes) {
		t.Errorf("the page has %d recipes, and the test %d", len(sections), len(recipes))
	}
	for _, section := range sections {
		title, _, _ := strings.Cut(section, "\n")
		t.Run(title, func(t *testing.T) {
			t.Parallel()
			s, recipe := newSandbox(t), recipes[title]
			for i, block := range codeBlock.FindAllStringSubmatch(section, -1) {
				if !strings.Contains(recipe.script, fmt.Sprint("step ", i+1)) && !strings.Contains(recipe.script, fmt.Sprint("cat step", i+1)) {
					t.Fatalf("nothing runs these commands:\n%s", block[1])
				}
				if err := os.WriteFile(s.path(fmt.Sprint("step", i+1)), []byte(cronTimes.ReplaceAllString(block[1], "")), 0o600); err != nil {
					t.Fatal(err)
				}
			}
			s.mount("--segment-size", "1MiB", "mq")
			if got := s.bash(`step() { . ~/step$1; }; ` + recipe.script); got != recipe.want {
				t.Errorf("printed %q, want %q", got, recipe.want)
			}
		})
	}
}
