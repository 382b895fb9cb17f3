package retain

import (
	"context"
	"fmt"
	"math"

	"mqfs/backend"
	"mqfs/fusefs/internal/group"
	"mqfs/layout"
)

// An Outlook says what will go next of a topic that drops acknowledged messages.
type Outlook struct {
	Words  string
	Holder string // a group that has not acknowledged the oldest message which has to stay, if there is one
}

// Outlooks describes such topics, also in a read-only store.
func Outlooks(ctx context.Context, b backend.Reader, groups *group.Service, topics []string) map[string]Outlook {
	if len(topics) == 0 {
		return nil
	}
	consumed, err := groups.Consumption.Of(ctx, topics)
	all := map[string]Outlook{}
	for _, topic := range topics {
		if err != nil {
			all[topic] = Outlook{Words: "its groups cannot be read: " + err.Error()}
		} else {
			all[topic] = outlookOf(ctx, b, consumed[topic])
		}
	}
	return all
}

func outlookOf(ctx context.Context, b backend.Reader, queues []group.Consumed) Outlook {
	if len(queues) == 0 {
		return Outlook{Words: "keep is unacknowledged, but no group subscribes, so that deletes nothing"}
	}
	o := Outlook{Words: "each message goes once every group has acknowledged it"}
	oldest, due := layout.LogOffset(math.MaxInt64), false
	batch := backend.Batch{Limit: 1, SkipBodies: true}
	for _, q := range queues {
		if due = due || q.Before > q.First; q.Before == q.Next {
			continue
		}
		var at layout.LogOffset // a message that cannot be read is the likeliest to be stuck
		if _, err := b.Read(ctx, backend.Span{Queue: q.Queue, From: q.Before, To: q.Next}, &batch); err == nil && len(batch.Items) > 0 {
			at = batch.Items[0].LogOffset()
		}
		if at < oldest {
			oldest, o.Holder = at, q.Holder
			o.Words = fmt.Sprintf("message %d of queue %s stays until the group %s has acknowledged it", q.Before, q.Name(), q.Holder)
			if q.Holder == "" {
				o.Words = fmt.Sprintf("message %d of queue %s stays, as no group takes its tag", q.Before, q.Name())
			}
		}
	}
	if due {
		o.Words = "the oldest messages are acknowledged and about to go; " + o.Words
	}
	return o
}
