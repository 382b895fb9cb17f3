package layout

import (
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"
)

// The longest names that RocketMQ accepts.
const (
	MaxTopicName = 127
	MaxGroupName = 255
)

// Why a topic's or group's name is refused.
var (
	ErrName        = errors.New("a name may hold only letters, digits and _ - % |")
	ErrNameTooLong = errors.New("the name is too long")
)

// CheckTopic applies RocketMQ's rules for a topic's name.
func CheckTopic(name string) error { return checkName(name, MaxTopicName) }

// CheckGroup applies RocketMQ's rules for a consumer group's name.
func CheckGroup(name string) error { return checkName(name, MaxGroupName) }

func checkName(name string, limit int) error {
	foreign := func(r rune) bool {
		return (r < 'a' || r > 'z') && (r < 'A' || r > 'Z') && (r < '0' || r > '9') && !strings.ContainsRune("_-%|", r)
	}
	if name == "" || strings.ContainsFunc(name, foreign) {
		return ErrName
	}
	if len(name) > limit {
		return fmt.Errorf("%w: %d bytes, and the limit is %d", ErrNameTooLong, len(name), limit)
	}
	return nil
}

// FileName names the CommitLog or ConsumeQueue file that starts at a byte position.
func FileName(position int64) string { return fmt.Sprintf("%020d", position) }

// ParseFileName is the inverse of FileName.
func ParseFileName(name string) (int64, bool) {
	n, err := strconv.ParseUint(name, 10, 62) // leaves room to add a file's size
	return int64(n), err == nil && len(name) == 20
}

const indexNameLayout = "20060102150405.000"

// IndexFileName names an Index file made at t, in t's zone.
func IndexFileName(t time.Time) string { return strings.Replace(t.Format(indexNameLayout), ".", "", 1) }

// ParseIndexFileName is the inverse of IndexFileName. The name has no zone, so the time is given as UTC.
func ParseIndexFileName(name string) (time.Time, bool) {
	if len(name) != len(indexNameLayout)-1 {
		return time.Time{}, false
	}
	t, err := time.Parse(indexNameLayout, name[:14]+"."+name[14:])
	return t, err == nil && IndexFileName(t) == name
}
