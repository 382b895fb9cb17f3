package rights

import (
	"errors"
	"testing"
	"time"

	"mqfs/backend"
	"mqfs/internal/vfs/memfs"
	"mqfs/layout"
)

const mountGroup, partners = 10, 20

var (
	partner = User{1, []uint32{mountGroup, partners}}
	other   = User{2, []uint32{mountGroup}}
	unseen  = User{UID: 3}
)

func newConfig() Config {
	return Config{State: &backend.State{Dir: "/", FS: memfs.New()}, Group: mountGroup}
}

func succeed() error        { return nil }
func absent() (bool, error) { return false, nil }

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestAUserHasTheBitsOfOneClass(t *testing.T) {
	s := Load(newConfig())
	for mode, want := range map[uint32]string{0o777: "rw rw rw ", 0o730: "w   ", 0o764: "rw r r ", 0o707: " rw  ", 0o011: "   "} {
		must(t, s.Change("t", new(uint32(partners)), &mode, succeed))
		var got string
		for _, u := range []User{partner, other, unseen} {
			a := s.For(u)
			got += map[bool]string{true: "r"}[a.Reads("t")] + map[bool]string{true: "w"}[a.Writes("t")] + " "
			if a.ReadsAll() != a.Reads("t") || !a.Reads("u") {
				t.Errorf("mode %o: %v has the wrong view of other topics", mode, u)
			}
		}
		if got != want {
			t.Errorf("mode %o gives %q, want %q", mode, got, want)
		}
	}
}

func TestNothingIsSavedBeforeTheUpgrade(t *testing.T) {
	c, refused := newConfig(), errors.New("refused")
	c.Upgrade = func() error { return refused }
	s := Load(c)
	must(t, s.Change("t", new(uint32(mountGroup)), new(uint32(Open)), succeed))
	if err := s.Change("t", nil, new(uint32(0o700)), succeed); !errors.Is(err, refused) || Load(c).InUse() {
		t.Errorf("got %v, and the rights are %v", err, Load(c).Of("t"))
	}
}

func TestANewTopicIsNeverTooOpen(t *testing.T) {
	c := newConfig()
	s := Load(c)
	stillClosed := func() error {
		if Load(c).For(other).Reads("t") {
			t.Error("the topic is open while it is being made")
		}
		return nil
	}
	must(t, s.Create("t", 0o700, absent, stillClosed))
	must(t, s.Create("t", Open, func() (bool, error) { return true, nil }, stillClosed))
	if s.Create("t", Open, absent, func() error { return backend.ErrUnavailable }) == nil {
		t.Error("the failure is lost")
	}
	before := time.Now().UnixMilli()
	must(t, s.Create("t", Open, absent, stillClosed))

	c.Group++
	if s := Load(c); s.Of("t") != (Rights{c.Group, Open}) {
		t.Errorf("the new topic has %v", s.Of("t"))
	}
	if a := s.For(other); a.ReadsSince("t", before) || !a.ReadsSince("t", time.Now().UnixMilli()+1) {
		t.Error("the earlier topic is taken for the new one, or the reverse")
	}
	if c.ReadOnly = true; Load(c).For(other).Reads("t") {
		t.Error("a follower, which may still show the earlier topic, is open at once")
	}
}

func TestAPopRetryHasTheRightsOfItsTopic(t *testing.T) {
	s := Load(newConfig())
	must(t, s.Change("pay_roll", nil, new(uint32(0o700)), succeed))
	for topic, want := range map[string]bool{"%RETRY%my_group_pay_roll": false, "%RETRY%g+pay_roll": false, "%RETRY%my_group_news": true} {
		r, err := layout.ParseRecord(layout.AppendRecord(nil, layout.Header{}, topic, nil, nil))
		if must(t, err); s.For(other).Shows(r) != want {
			t.Errorf("a message of %s shows: %t", topic, !want)
		}
	}
}
