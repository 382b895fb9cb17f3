package layout

import (
	"strconv"
	"time"
)

// ScheduleTopic is where a broker keeps delayed messages until they are due.
const ScheduleTopic = "SCHEDULE_TOPIC_XXXX"

// defaultDelays are the delays of levels 1 and up, unless a broker's messageDelayLevel says otherwise.
var defaultDelays = [...]time.Duration{
	time.Second, 5 * time.Second, 10 * time.Second, 30 * time.Second,
	time.Minute, 2 * time.Minute, 3 * time.Minute, 4 * time.Minute, 5 * time.Minute, 6 * time.Minute, 7 * time.Minute,
	8 * time.Minute, 9 * time.Minute, 10 * time.Minute, 20 * time.Minute, 30 * time.Minute, time.Hour, 2 * time.Hour,
}

// Entry returns the record's ConsumeQueue entry. That of a delayed message holds its due time, by the default levels.
func (r Record) Entry() Entry {
	e := Entry{LogOffset: r.LogOffset(), Size: r.Size(), TagCode: TagCode(r.Properties().Tag())}
	if string(r.Topic()) == ScheduleTopic {
		if level, _ := strconv.Atoi(string(r.Properties().Get(PropDelay))); level > 0 {
			e.TagCode = r.Stored() + defaultDelays[min(level, len(defaultDelays))-1].Milliseconds()
		}
	}
	return e
}
