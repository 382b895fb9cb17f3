package integration

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"path"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"

	"golang.org/x/sys/unix"
)

// Every key, tag, body and file name of a topic has the text of-<topic>.
const (
	fillTopics = `cd mnt
		for t in drop news private; do
			mkdir -p {topics,groups/g}/$t; in=topics/$t/inbox; sub=groups/g/$t
			echo body-of-$t > topics/$t/keys/key-of-$t
			origin=; test $t = drop && origin='"RETRY_TOPIC":"news"' # which must not make its dead letter one of news
			echo '{"body":"body-of-'$t'","properties":{'$origin'}}' > json/topics/$t/keys/key-of-$t
			echo body-of-$t > topics/$t/keys/key-of-$t
			echo body-of-$t > topics/$t/tags/tag-of-$t
			echo '{"body":"body-of-'$t'","keys":["later-of-'$t'"]}' > json/topics/$t/after/9h
			mkdir $in/folder $sub/outbox/folder-of-$t; echo held-of-$t | tee $in/{,folder/}held-of-$t.tmp > $sub/outbox/own-of-$t
			mv $sub/pending/*01-* $sub/claimed/dead; mv $sub/claimed/dead $sub/pending/
			mv $sub/pending/*02-* $sub/claimed/claim-of-$t
			! echo '{"body-of-'$t 2> /dev/null > json/topics/$t/keys/refused-of-$t
		done
		until test $(cat topics/%DLQ%g/messages 2> /dev/null | wc -l) = 3; do sleep 0.02; done
		mkdir topics/public`
	setRights = `cd mnt/topics; chgrp 4100 drop; chmod 730 drop; chmod 755 news; chgrp 4200 private; chmod 750 private`
	// ownersView is all that the members must leave as it is.
	ownersView = `cd mnt; stat -c '%a %g' topics/*; find topics/{drop,news,private} groups/g/{drop,private} -type f | sort | xargs tail -n +1 | grep -av ^oldest:`
)

// age is the line of a subscription's status that changes by itself.
var age = regexp.MustCompile(`(?m)^oldest: .*`)

var topicOfPath = regexp.MustCompile(`^(?:json/)?(topics|consumequeue|groups/g)/([^/]+)`)

// A member is an account, with what each topic should allow it.
type member struct {
	account
	allowed map[string]string
}

func (m member) may(right, topic string) bool {
	allowed, restricted := m.allowed[topic]
	return !restricted || strings.Contains(allowed, right)
}

// leaks returns the topic of which a text shows something that the member may not read, or "".
func (m member) leaks(text []byte) string {
	for topic := range m.allowed {
		if !m.may("r", topic) && bytes.Contains(text, []byte("of-"+topic)) {
			return topic
		}
	}
	return ""
}

// A target is a path in the mount, with the ways to it that were there before any rights were set.
type target struct {
	path, area, topic string
	isDir             bool
	byPath, byParent  route
	held              route
}

// everyPath has the owner walk the mount, and adds the names that are not listed, for each topic.
func everyPath(t *testing.T, s *sandbox) (targets []target) {
	paths := strings.Fields(s.bash(`cd mnt; find . -mindepth 1 -path '*/public' -prune -o -printf '%P\n'
		for id in $(cat json/topics/*/messages json/topics/{drop,news,private}/scheduled/* | jq -r .id); do echo {,json/}ids/$id; done`))
	list, err := os.ReadFile(interfaceList)
	s.must(err)
	for _, unlisted := range regexp.MustCompile(`(?m)^unlisted (.*/t/.*)$`).FindAllStringSubmatch(string(list), -1) {
		if _, name, isRange := strings.Cut(unlisted[1], "/at/"); isRange && name != "all" && name != "0" {
			continue // the others differ only in how the name is parsed
		}
		for _, topic := range []string{"drop", "news", "private", "%DLQ%g"} {
			of := strings.Replace(topic, "%DLQ%g", "private", 1)
			paths = append(paths, strings.NewReplacer("/t/", "/"+topic+"/", "keys/k", "keys/key-of-"+of, "tags/red", "tags/tag-of-"+of).Replace(unlisted[1]))
		}
	}
	hold := func(p string) (int, error) {
		fd, err := unix.Open(s.path("mnt/"+p), unix.O_PATH|unix.O_CLOEXEC, 0)
		if err == nil {
			t.Cleanup(func() { _ = unix.Close(fd) })
		}
		return fd, err
	}
	root, err := hold(".")
	s.must(err)
	dirs := map[string]int{".": root}
	for _, p := range paths {
		fd, err := hold(p)
		if errors.Is(err, unix.ENOENT) && strings.Contains(p, "%DLQ%") { // it has no tags, and no subscription
			continue
		}
		s.must(err)
		var st unix.Stat_t
		s.must(unix.Fstat(fd, &st))
		dirs[p] = fd
		to := target{
			path: p, isDir: st.Mode&unix.S_IFMT == unix.S_IFDIR,
			byPath: route{root, p}, byParent: route{dirs[path.Dir(p)], path.Base(p)}, held: reopening(fd),
		}
		if match := topicOfPath.FindStringSubmatch(p); match != nil {
			to.area, to.topic = match[1], match[2]
		}
		targets = append(targets, to)
	}
	return targets
}

// tryReads fails the test if a member learns too much of a path, or too little.
func (m member) tryReads(t *testing.T, to target, owners []byte) {
	name := path.Base(to.path)
	hidden := !m.may("r", to.topic) || m.leaks([]byte(to.path)) != "" || strings.Contains(to.path, "ids/") && m.leaks(owners) != ""
	if !hidden && (name == "consume" || name == "follow") {
		return // which would acknowledge
	}
	producers := m.may("w", to.topic) && to.area == "topics" && (name == "append" || name == "10m" || to.isDir && strings.Contains(to.path, "/inbox"))
	for i, r := range []route{to.byPath, to.byParent, to.held} {
		text, err := r.read(to.isDir, unix.O_RDONLY)
		switch {
		case m.leaks(text) != "":
			t.Errorf("%s reads of %s by route %d: %q", m.name, to.path, i, text)
		case hidden && !producers && err == nil:
			t.Errorf("%s can open %s by route %d", m.name, to.path, i)
		case hidden || r == to.held: // a file that spans topics has to be looked up again
		case err != nil && m.leaks(owners) == "":
			t.Errorf("%s cannot read %s by route %d: %v", m.name, to.path, i, err)
		case to.topic == "news" && !to.isDir && !bytes.Equal(age.ReplaceAll(text, nil), age.ReplaceAll(owners, nil)):
			t.Errorf("%s reads %q in %s, and the owner %q", m.name, text, to.path, owners)
		case bytes.Count(text, []byte("of-news")) != bytes.Count(owners, []byte("of-news")) && name != "errors" && name != "status":
			t.Errorf("%s misses something of news in %s: %q", m.name, to.path, text)
		}
		// A descriptor that is only held shows the size that it had anyway, if that cannot change.
		if to.isDir || r == to.held && !strings.Contains(to.path, "keys/") && name != "messages" {
			continue
		}
		// And while bob has it open, a stat cannot be told from an fstat of his.
		if hidden && r == to.held && to.topic == "private" {
			continue
		}
		switch size, statErr := r.size(); {
		case statErr != nil:
		case hidden && !producers:
			t.Errorf("%s can stat %s by route %d", m.name, to.path, i)
		case err == nil && to.topic != "" && size != int64(len(text)) && !age.Match(text):
			t.Errorf("%s reads %d bytes of %s, whose size is %d", m.name, len(text), to.path, size)
		}
	}
	if err := unix.Faccessat(to.byParent.dir, to.byParent.path, unix.R_OK, 0); hidden && !producers && err == nil || !hidden && to.topic == "news" && err != nil {
		t.Errorf("access tells %s of %s: %v", m.name, to.path, err)
	}
}

// tryChanges fails the test if a member can change what is not theirs to change.
func (m member) tryChanges(t *testing.T, to target, public int) {
	right := "w"
	if to.area == "groups/g" {
		right = "r"
	}
	// A producer may still not touch another's file.
	if m.may(right, to.topic) && (right == "r" || !strings.Contains(to.path, "held-of-") && !strings.Contains(to.path, "/settings/") && !strings.Contains(to.path, "/scheduled")) {
		return
	}
	for i, r := range []route{to.byParent, to.held} {
		for name, call := range r.changes(to.isDir, public) {
			if call() == nil {
				t.Errorf("%s can %s %s by route %d", m.name, name, to.path, i)
			}
		}
	}
	if !m.may(right, to.topic) && unix.Faccessat(to.held.dir, to.held.path, unix.W_OK, 0) == nil {
		t.Errorf("access tells %s that %s can be written", m.name, to.path)
	}
}

func TestThreeUsersTryEveryPath(t *testing.T) {
	if os.Geteuid() != 0 {
		t.Skip("only root can act as other users")
	}
	t.Parallel()
	s := newSandbox(t)
	s.mount("--group", "4000", "--segment-size", "64KiB", "--max-attempts", "1", "--flush", "async", "mnt")
	s.bash(fillTopics)
	targets := everyPath(t, s)
	s.bash(setRights)
	before := s.bash(ownersView)
	owners := map[string][]byte{}
	for _, to := range targets {
		if name := path.Base(to.path); name != "consume" && name != "follow" {
			text, err := to.byPath.read(to.isDir, unix.O_RDONLY)
			s.must(err)
			owners[to.path] = text
		}
	}
	for _, p := range []string{"errors", "keys", "commitlog/00000000000000000000", "topics/%DLQ%g/messages"} {
		if !bytes.Contains(owners[p], []byte("of-private")) {
			t.Fatalf("%s has nothing to hide: %q", p, owners[p])
		}
	}

	var all sync.WaitGroup
	for _, m := range []member{
		{account{"ann", 4001, []uint32{4001, 4000, 4100}}, map[string]string{"drop": "w", "news": "r", "private": ""}},
		{account{"bob", 4002, []uint32{4000, 4200}}, map[string]string{"drop": "", "news": "r", "private": "r"}},
		{account{"cy", 4003, []uint32{4000, 41}}, map[string]string{"drop": "", "news": "r", "private": ""}},
	} {
		folder := fmt.Sprint("mnt/topics/public/inbox/", m.name)
		s.bash(`mkdir $1; echo own > $1/own.tmp; chown -R $2 $1`, folder, fmt.Sprint(m.uid))
		public, err := unix.Open(s.path(folder), unix.O_PATH|unix.O_CLOEXEC, 0)
		s.must(err)
		t.Cleanup(func() { _ = unix.Close(public) })
		all.Go(func() {
			m.act(func() {
				for _, to := range targets {
					m.tryReads(t, to, owners[to.path])
					m.tryChanges(t, to, public)
				}
			})
		})
	}
	all.Wait()
	if after := s.bash(ownersView); after != before {
		t.Errorf("the members have changed\n%s\nto\n%s", before, after)
	}
	if !slices.ContainsFunc(targets, func(to target) bool { return to.path == "json/groups/g/private/claimed/claim-of-private" }) {
		t.Error("the walk is incomplete")
	}
}

func TestTheRecipeForADropBox(t *testing.T) {
	if os.Geteuid() != 0 {
		t.Skip("only root can act as other users")
	}
	t.Parallel()
	page, err := os.ReadFile("../docs/rights.md")
	if err != nil {
		t.Fatal(err)
	}
	script := `chmod o+x . ..; for partner in acme bolt; do mkdir $partner; echo "from $partner" > $partner/order.xml; done
		declare -A uid=([acme]=4001 [bolt]=4002)
		sudo() { setpriv --reuid ${uid[$2]} --regid 4000 --groups 4100 "${@:3}"; }
		chgrp() { command chgrp "${@/#partners/4100}"; }
		`
	for _, block := range codeBlock.FindAllStringSubmatch(string(page), -1) {
		script += block[1]
	}
	s := newSandbox(t)
	s.mount("--group", "4000", "--segment-size", "64KiB", "mq")
	got := s.bash(script + `sudo -u acme cat mq/topics/in/{messages,inbox/order.xml} 2>&1 | cut -d : -f 3 || true`)
	if want := "from acme\nfrom bolt\n Permission denied\n No such file or directory\n"; got != want {
		t.Errorf("printed %q, want %q", got, want)
	}
}
