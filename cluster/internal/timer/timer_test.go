package timer

import (
	"math"
	"strconv"
	"strings"
	"testing"
	"time"

	"mqfs/backend"
	"mqfs/cluster/internal/brokers"
	"mqfs/cluster/internal/clustertest"
	"mqfs/cluster/internal/remoting"
	"mqfs/cluster/internal/remoting/remotingtest"
	"mqfs/layout"
)

// timerOf returns a Timer whose brokers give this reply about their settings.
func timerOf(t *testing.T, reply remoting.Command) (*clustertest.Cluster, *Timer) {
	s := clustertest.NewCluster(t, false)
	s.On(remoting.GetBrokerConfig, func(_ string, r remotingtest.Request) { r.Reply(reply) })
	routes := clustertest.Connect(t, s.NameServers()...)
	return s, &Timer{Routes: routes, Settings: &brokers.SettingsCache{Call: routes.Brokers.CallMaster}}
}

func version5(settings ...string) remoting.Command {
	return remoting.Command{Version: remoting.Version5, Body: []byte(strings.Join(settings, "\n"))}
}

// pairs makes properties of words such as NAME=value.
func pairs(text string) (p layout.Properties) {
	for pair := range strings.FieldsSeq(text) {
		name, value, _ := strings.Cut(pair, "=")
		p = p.With(name, value)
	}
	return p
}

func TestWhatEachBrokerIsAsked(t *testing.T) {
	const on = "timerWheelEnable=true"
	limited := version5(on, "timerPrecisionMs=200", "timerMaxDelaySec=60")
	hidden := remoting.Command{Code: remoting.NoPermission, Version: remoting.Version5}
	for name, test := range map[string]struct {
		settings remoting.Command
		delay    backend.Delay
		want     string // the properties, or words of the error
		err      error
	}{
		"an age":            {limited, backend.Delay{For: 2 * time.Second}, "TIMER_DELAY_MS=2200", nil},
		"a nanosecond":      {limited, backend.Delay{For: 1}, "TIMER_DELAY_MS=201", nil},
		"no age":            {limited, backend.Delay{}, "", nil},
		"a past time":       {limited, backend.Delay{Until: time.Unix(5, 0), For: time.Second}, "", nil},
		"at the limit":      {limited, backend.Delay{For: 59800 * time.Millisecond}, "TIMER_DELAY_MS=60000", nil},
		"past the limit":    {limited, backend.Delay{For: 59801 * time.Millisecond}, "at most 1m, less the 200ms", backend.ErrInvalid},
		"a distant time":    {limited, backend.Delay{Until: time.Unix(1e11, 0)}, "timerMaxDelaySec", backend.ErrInvalid},
		"RocksDB":           {version5(on, "timerRocksDBEnable=true", "timerRocksDBPrecisionMs=5000"), backend.Delay{For: time.Second}, "TIMER_DELAY_MS=6000", nil},
		"off":               {version5("timerWheelEnable=false"), backend.Delay{For: 1}, "timer of a is off", backend.ErrNoTimer},
		"version 4":         {remoting.Command{}, backend.Delay{For: 1}, "RocketMQ 4", backend.ErrNoTimer},
		"hidden, version 4": {remoting.Command{Code: remoting.SystemError, Remark: "AclException"}, backend.Delay{For: 1}, "RocketMQ 4", backend.ErrNoTimer},
		"hidden":            {hidden, backend.Delay{For: time.Second}, "TIMER_DELAY_MS=2000", nil},
		"hidden, longest":   {hidden, backend.Delay{For: math.MaxInt64}, "TIMER_DELAY_MS=9223372037855", nil},
	} {
		t.Run(name, func(t *testing.T) {
			_, timer := timerOf(t, test.settings)
			p, err := timer.Properties(t.Context(), clustertest.Queue, test.delay)
			if clustertest.WantError(t, err, test.err); err != nil {
				if !strings.Contains(err.Error(), test.want) {
					t.Error(err)
				}
			} else if got := Resolve(p); string(got) != string(pairs(test.want)) || !Delays(p) {
				t.Errorf("%q, sent as %q", p, got)
			}
		})
	}
}

func TestATimeIsNotEarlyOnceTheBrokerHasRoundedIt(t *testing.T) {
	s, timer := timerOf(t, version5("timerWheelEnable=true", "timerPrecisionMs=500"))
	hour := time.Now().Add(2 * time.Hour).Truncate(time.Hour)
	for _, past := range []time.Duration{0, 1, time.Millisecond, 499 * time.Millisecond, 500*time.Millisecond - 1, 500 * time.Millisecond} {
		due := hour.Add(past)
		p, err := timer.Properties(t.Context(), clustertest.Queue, backend.Delay{Until: due})
		clustertest.WantError(t, err, nil)
		asked, _ := strconv.ParseInt(string(p.Get(propDeliverMillis)), 10, 64)
		if late := time.UnixMilli((asked - 1) / 500 * 500).Sub(due); late < 0 || late >= 500*time.Millisecond {
			t.Errorf("%v past the hour comes %v late", past, late)
		}
	}
	if n := len(s.Requests(remoting.GetBrokerConfig)); n != 1 {
		t.Errorf("the settings were asked for %d times", n)
	}
}

func TestServedAndReplacedDelaysAreNotSent(t *testing.T) {
	const stale, override = "DELAY=1 KEYS=k TIMER_DELAY_SEC=1 TIMER_OUT_MS=5 TIMER_DEL_UNIQKEY=x ", propOverride + "=1 "
	for given, want := range map[string]string{
		stale:                  "KEYS=k",
		"DELAY=1 KEYS=k":       "DELAY=1 KEYS=k",
		"DELAY=1 REAL_TOPIC=t": "REAL_TOPIC=t",
		stale + override:       "KEYS=k",
		stale + override + "TIMER_DELAY_MS=7 UNIQ_KEY=u":                 "KEYS=k TIMER_DELAY_MS=7 UNIQ_KEY=u",
		override + "TIMER_DELAY_MS=7 " + override + "TIMER_DELIVER_MS=9": "TIMER_DELIVER_MS=9",
	} {
		if got := Resolve(pairs(given)); string(got) != string(pairs(want)) {
			t.Errorf("%s is sent as %q", given, got)
		}
	}
}
