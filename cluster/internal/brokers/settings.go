package brokers

import (
	"context"
	"time"

	"github.com/magiconair/properties"
	"golang.org/x/sync/singleflight"

	"mqfs/cluster/internal/cache"
	"mqfs/cluster/internal/concurrent"
	"mqfs/cluster/internal/remoting"
)

const settingsTTL = time.Minute

// Settings are those of a broker's settings that mqfs needs. RocketMQ's defaults stand in for any that this user may not see.
type Settings struct {
	MaxMessageSize int64 // 0 if the broker does not say
	SegmentSize    int64
	Index          Index
	MaxKeyMatches  int  // in one reply
	TimerWheel     bool // a broker scans all of it to report its runtime state
	// TimerStep is what the timer rounds a time down to, and TimerLimit its longest delay, or 0 if the broker does not say.
	TimerStep, TimerLimit time.Duration

	NameServers      string
	DLedger          bool
	KeepsRetryTopics bool // of POP consumers, when their topic is deleted
	SkipsOldRetries  bool // POP reads only the retry topics of its second naming
	ResetsOffsets    bool // by itself, where others tell the clients to

	Hidden   bool // this user may see none of them
	Version5 bool // or later; even a refusal tells that

	fetched time.Time
}

// DefaultSettings are those of a broker that tells nothing.
var DefaultSettings = Settings{SegmentSize: 1 << 30, MaxKeyMatches: 64, TimerStep: time.Second}

// SettingsCache asks each broker for its settings now and then.
type SettingsCache struct {
	// Call is a Client's CallMaster or CallAny.
	Call func(ctx context.Context, broker string, request remoting.Command) (remoting.Command, error)

	flights singleflight.Group
	known   cache.LRU[string, Settings]
}

// Get returns a broker's recent settings.
func (c *SettingsCache) Get(ctx context.Context, broker string) (Settings, error) {
	if s := c.known.Get(broker); time.Since(s.fetched) < settingsTTL {
		return s, nil
	}
	return concurrent.Share(ctx, &c.flights, broker, func(ctx context.Context) (Settings, error) {
		reply, err := c.Call(ctx, broker, remoting.Request(remoting.GetBrokerConfig))
		if err != nil {
			return Settings{}, err
		}
		s := parseSettings(reply)
		c.known.Set(broker, s)
		return s, nil
	})
}

// GetStale is Get, but asks only a broker that has never answered.
func (c *SettingsCache) GetStale(ctx context.Context, broker string) (Settings, error) {
	if s := c.known.Get(broker); !s.fetched.IsZero() {
		return s, nil
	}
	return c.Get(ctx, broker)
}

// MasterSettings asks anew, and fails if they are hidden. It is for where a wrong guess would do harm.
func (c *Client) MasterSettings(ctx context.Context, broker string) (Settings, error) {
	reply, err := c.CallMaster(ctx, broker, remoting.Request(remoting.GetBrokerConfig))
	if err != nil {
		return Settings{}, err
	}
	if s := parseSettings(reply); !s.Hidden {
		return s, nil
	}
	return Settings{}, reply.Refusal(broker)
}

func parseSettings(reply remoting.Command) Settings {
	loader := properties.Loader{Encoding: properties.UTF8, DisableExpansion: true}
	p, err := loader.LoadBytes(reply.Body)
	hidden := err != nil || reply.Code != remoting.Success
	if hidden {
		p = properties.NewProperties()
	}
	step := p.GetInt64("timerPrecisionMs", DefaultSettings.TimerStep.Milliseconds())
	if p.GetBool("timerRocksDBEnable", false) {
		step = max(step, p.GetInt64("timerRocksDBPrecisionMs", 0))
	}
	return Settings{
		MaxMessageSize:   p.GetInt64("maxMessageSize", 0),
		SegmentSize:      p.GetInt64("mappedFileSizeCommitLog", DefaultSettings.SegmentSize),
		Index:            parseIndex(p, hidden, reply.Version),
		MaxKeyMatches:    max(1, p.GetInt("maxMsgsNumBatch", DefaultSettings.MaxKeyMatches)),
		TimerWheel:       p.GetBool("timerWheelEnable", false),
		TimerStep:        time.Duration(step) * time.Millisecond,
		TimerLimit:       time.Duration(p.GetInt64("timerMaxDelaySec", 0)) * time.Second,
		NameServers:      p.GetString("namesrvAddr", ""),
		DLedger:          p.GetBool("enableDLegerCommitLog", false),
		KeepsRetryTopics: !p.GetBool("clearRetryTopicWhenDeleteTopic", true),
		SkipsOldRetries:  p.GetBool("enableRetryTopicV2", false) && !p.GetBool("retrieveMessageFromPopRetryTopicV1", true),
		ResetsOffsets:    p.GetBool("useServerSideResetOffset", false),
		Hidden:           hidden,
		Version5:         reply.Version >= remoting.Version5,
		fetched:          time.Now(),
	}
}
