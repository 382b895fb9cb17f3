package backend

import (
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	"mqfs/internal/age"
	"mqfs/layout"
)

// MaxQueues is the most queues that a writable store may have, over all its topics.
const MaxQueues = 100_000

const (
	minSegmentSize = 4 << 10
	maxMessageSize = 1 << 30
)

// Settings are what a store remembers. The four sizes of files yield to the files that exist.
type Settings struct {
	SegmentSize    int64 `json:"segment_size"`
	QueueFileSize  int64 `json:"queue_file_size"` // rounded up to a whole entry
	IndexSlots     int32 `json:"index_slots"`
	IndexEntries   int32 `json:"index_entries"`
	IndexOff       bool  `json:"index_off"`
	MaxMessageSize int64 `json:"max_message_size"` // of a body; a small segment lowers it

	// Retention is the age at which a segment expires; 0 is never.
	Retention time.Duration `json:"retention"`
	// DeleteWhen keeps expiry to these local hours, unless the disk is over UrgentRatio percent full.
	DeleteWhen  []int `json:"delete_when"`
	UrgentRatio int   `json:"urgent_ratio"`
	// ForceCleanRatio is the disk use, in percent, above which unexpired segments go too; 0 is never.
	ForceCleanRatio int `json:"force_clean_ratio"`
}

// Validate returns an ErrInvalid that names the first setting out of range.
func (s Settings) Validate() error {
	var problem error
	switch {
	case s.SegmentSize < minSegmentSize || s.SegmentSize > math.MaxInt32:
		problem = fmt.Errorf("a segment must be at least 4 KiB and under 2 GiB, not %d bytes", s.SegmentSize)
	case s.QueueFileSize < 1 || s.QueueFileSize > math.MaxInt32-layout.EntrySize:
		problem = fmt.Errorf("a queue file must be at least 1 byte and under 2 GiB, not %d bytes", s.QueueFileSize)
	case s.IndexSlots < 1 || s.IndexEntries < 2 || (layout.IndexShape{Slots: s.IndexSlots, Entries: s.IndexEntries}).FileSize() > math.MaxInt32:
		problem = fmt.Errorf("an index file needs at least 1 slot and 2 entries and must be under 2 GiB, not %d slots and %d entries",
			s.IndexSlots, s.IndexEntries)
	case s.MaxMessageSize < 1 || s.MaxMessageSize > maxMessageSize:
		problem = fmt.Errorf("the largest message must be from 1 byte to 1 GiB, not %d bytes", s.MaxMessageSize)
	case s.Retention < 0:
		problem = fmt.Errorf("retention cannot be negative: %v", s.Retention)
	case slices.ContainsFunc(s.DeleteWhen, func(hour int) bool { return hour < 0 || hour > 23 }):
		problem = fmt.Errorf("the hours for deleting must be from 0 to 23, not %v", s.DeleteWhen)
	case s.UrgentRatio < 1 || s.UrgentRatio > 100:
		problem = fmt.Errorf("the disk use that makes expiry urgent must be from 1 to 100 percent, not %d", s.UrgentRatio)
	case s.ForceCleanRatio < 0 || s.ForceCleanRatio > 99:
		problem = fmt.Errorf("the disk use that forces cleaning must be from 1 to 99 percent, or 0 for never, not %d", s.ForceCleanRatio)
	default:
		return nil
	}
	return Because(ErrInvalid, problem)
}

// Policy says in a sentence what the cleaner deletes unasked.
func (s Settings) Policy() string {
	policy := "messages are kept forever"
	if s.Retention > 0 {
		policy = "segments expire after " + age.Format(s.Retention)
		if len(s.DeleteWhen) > 0 {
			policy += fmt.Sprintf(" and are deleted %s, or at once when the disk is over %d%% full", s.DeleteHours(), s.UrgentRatio)
		}
	}
	if s.ForceCleanRatio > 0 {
		policy += fmt.Sprintf("; above %d%% disk use the oldest segments are deleted whatever their age", s.ForceCleanRatio)
	}
	return policy
}

// DeleteHours words DeleteWhen, as in "in the hour from 04:00".
func (s Settings) DeleteHours() string {
	hours := make([]string, len(s.DeleteWhen))
	for i, hour := range s.DeleteWhen {
		hours[i] = fmt.Sprintf("%02d:00", hour)
	}
	return "in the hour from " + strings.Join(hours, " or ")
}
