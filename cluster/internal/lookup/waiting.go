package lookup

import (
	"context"
	"math"
	"sync/atomic"

	"mqfs/backend"
	"mqfs/cluster/internal/concurrent"
	"mqfs/layout"
)

// timerTopic is where a broker keeps the messages that wait. Its Index has their ids under that name.
const timerTopic = "rmq_sys_wheel_timer"

// timerTook reports whether a broker's timer has taken a message for the query's topic, with one of its ids.
func (f *Finder) timerTook(ctx context.Context, query backend.KeyQuery) (bool, error) {
	r, err := f.Routes.Get(ctx, query.Topic)
	if err != nil {
		return false, err
	}
	inTimer := backend.KeyQuery{Topic: timerTopic, Keys: query.Keys, Unique: true}
	var found atomic.Bool
	err = concurrent.FanOut(ctx, len(r.Brokers), func(ctx context.Context, i int) error {
		settings, err := f.Settings.Get(ctx, r.Brokers[i])
		if err != nil || !settings.Version5 {
			return err
		}
		for _, id := range query.Keys {
			items, err := f.queryIndex(ctx, r.Brokers[i], inTimer, id, settings.MaxKeyMatches, 0, math.MaxInt64)
			if err != nil {
				return err
			}
			for _, item := range items {
				if inTimer.Matches(item.Record) && string(item.Properties().Get(layout.PropRealTopic)) == query.Topic {
					found.Store(true)
				}
			}
		}
		return nil
	})
	if found.Load() {
		return true, nil
	}
	return false, err
}
