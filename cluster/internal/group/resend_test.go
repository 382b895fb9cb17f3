package group

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"mqfs/backend"
	"mqfs/cluster/internal/brokers"
	"mqfs/cluster/internal/clustertest"
	"mqfs/cluster/internal/remoting"
	"mqfs/cluster/internal/remoting/remotingtest"
	"mqfs/cluster/internal/send"
	"mqfs/layout"
)

// newResend returns a letter of the group g on the broker a. The group has offsets there in some retry topics.
func newResend(t *testing.T, retryTopics ...string) (*clustertest.Cluster, resend) {
	s, groups := newService(t)
	s.With(func() {
		for _, topic := range retryTopics {
			s.Masters["a"].Offsets[topic+"@g"] = map[int]int{0: 1}
		}
	})
	sender := &send.Sender{Brokers: groups.Brokers, Settings: &brokers.SettingsCache{Call: groups.Brokers.CallMaster}, Traffic: new(backend.Traffic)}
	p := layout.Properties(nil).With("mine", "kept").With(layout.PropDelay, "3").With("POP_CK", "x").With("MQFS_REASON", "x")
	letter, err := layout.ParseRecord(layout.AppendRecord(nil, layout.Header{}, "%DLQ%g", p, []byte("body")))
	clustertest.WantError(t, err, nil)
	consumers := &Consumers{Groups: groups, Finder: groups.Leases.Consumers, Sender: sender}
	return s, resend{Consumers: consumers, group: "g", topic: "t", from: "a", broker: "a", letter: letter}
}

func (r resend) try(t *testing.T, want error) {
	t.Helper()
	clustertest.WantError(t, r.Resend(t.Context(), r.group, r.topic, r.letter, clustertest.Queue), want)
}

// listGroup has one broker list a group with some settings, and every broker g.
func listGroup(s *clustertest.Cluster, broker, group, settings string) {
	s.On(remoting.GetAllSubscriptionGroups, func(server string, r remotingtest.Request) {
		groups := map[string]string{"g": ""}
		if server == broker {
			groups[group] = settings
		}
		var entries []string
		for name, settings := range groups {
			entries = append(entries, fmt.Sprintf("%q:{%s}", name, settings))
		}
		r.Reply(remoting.Command{Body: []byte(`{"subscriptionGroupTable":{` + strings.Join(entries, ",") + `}}`)})
	})
}

func TestAResendThatIsNotConfirmedFails(t *testing.T) {
	s, r := newResend(t)
	for code, kind := range map[int]error{
		remoting.Success: nil, remoting.FlushDiskTimeout: backend.ErrUnknown, remoting.SystemError: backend.ErrUnknown, remoting.NoPermission: backend.ErrDenied,
	} {
		s.On(remoting.SendMessage, func(_ string, r remotingtest.Request) { r.Reply(remoting.Command{Code: code}) })
		r.try(t, kind)
	}
	want := layout.Properties(nil).With("mine", "kept").With(layout.PropRetryTopic, "t")
	if got := s.Requests(remoting.SendMessage)[0].Fields["i"]; got != string(want) {
		t.Errorf("the copy has the properties %q", got)
	}
}

func TestALetterIsNotSentBackToAGroupWithoutRetryQueues(t *testing.T) {
	s, r := newResend(t)
	listGroup(s, "a", "g", `"retryQueueNums":0`)
	clustertest.WantError(t, r.sendBack(t.Context()), backend.ErrInvalid)
	listGroup(s, "a", "g", `"retryQueueNums":1`)
	clustertest.WantError(t, r.sendBack(t.Context()), nil)
}

func TestALetterSentBackWithoutAReplyMayBeStored(t *testing.T) {
	s, r := newResend(t)
	s.On(remoting.SendMessageBack, func(string, remotingtest.Request) { go s.Servers["a"].Stop() })
	if err := r.sendBack(t.Context()); !errors.Is(err, backend.ErrUnknown) || errors.Is(err, backend.ErrUnavailable) {
		t.Error(err)
	}
}

func TestALetterForPopDoesNotReachANamesake(t *testing.T) {
	s, r := newResend(t, "%RETRY%g_t")
	for _, broker := range []string{"a", "b"} {
		listGroup(s, broker, "g_t", "")
		r.try(t, backend.ErrTaken)
	}
	listGroup(s, "a", "g_t", fmt.Sprint(`"whichBrokerWhenConsumeSlowly":`, standInMark))
	r.try(t, nil)
	s.With(func() { s.Masters["b"].Offsets["u@g_t"] = map[int]int{0: 1} }) // someone has taken the stand-in over
	r.try(t, backend.ErrTaken)
	if sent, removed := s.Requests(remoting.SendMessage), s.Requests(remoting.DeleteSubscriptionGroup); len(sent) != 1 || len(removed) != 1 {
		t.Error(sent, removed)
	}
}

func TestALetterWaitsForAConsumerIfTheGroupHasHadBothKinds(t *testing.T) {
	_, r := newResend(t, "%RETRY%g", "%RETRY%g_t")
	r.try(t, backend.ErrTaken)
}

func TestAResendGivesAnOffsetOnlyToAGroupThatHasNone(t *testing.T) {
	for want, had := range [][]string{{"%RETRY%g"}, nil} {
		s, r := newResend(t, had...)
		r.try(t, nil)
		commits := slices.DeleteFunc(s.Requests(remoting.UpdateConsumerOffset), func(c remoting.Command) bool { return c.Fields["topic"] != "%RETRY%g" })
		if len(commits) != want {
			t.Errorf("with offsets in %v, got %v", had, commits)
		}
	}
}
