package tree

import (
	"fmt"
	"strconv"
	"strings"
	"syscall"
	"unicode/utf8"

	"mqfs/backend"
	"mqfs/fusefs/internal/group"
	"mqfs/fusefs/internal/refusal"
	"mqfs/layout"
)

const (
	// maxPendingName leaves room for a suffix, such as a worker's host and process id.
	maxPendingName = syscall.NAME_MAX - 32
	maxExtension   = 32
)

// badName refuses the name of a new topic or group.
func badName(cause error, longest int) error {
	return refusal.New(syscall.EINVAL, cause.Error(), fmt.Sprintf("choose a name of up to %d ASCII letters, digits and _ - %% |", longest))
}

// parseQueueName takes only what Queue.Name gives. The back end fills in the broker of a plain number.
func parseQueueName(topic, name string) (backend.Queue, bool) {
	dot := strings.LastIndexByte(name, '.')
	id, err := strconv.ParseUint(name[dot+1:], 10, 31)
	q := backend.Queue{Topic: topic, Broker: name[:max(dot, 0)], ID: int32(id)}
	return q, err == nil && q.Name() == name
}

// PendingName names a message by its queue, offset and first key.
func PendingName(m group.Ref, key string) string {
	name := m.Queue.Name() + "-" + layout.FileName(int64(m.Offset))
	if key == "" {
		return name
	}
	return shorten(name + "-" + safeName(key))
}

// FileName names a message in an outbox, by its first key. A space, which a key cannot hold, is a space again.
func FileName(key string) string {
	name := strings.ReplaceAll(safeName(key), "%20", " ")
	switch {
	case name == "." || name == "..":
		return strings.Repeat("%2E", len(name))
	case len(name) > syscall.NAME_MAX:
		return shorten(name)
	}
	return name
}

func safeName(key string) string {
	var safe []byte
	for _, b := range layout.AppendEscapedKey(nil, []byte(key)) {
		if b == '/' || b < ' ' || b == 0x7f { // a newline would split the name in a script
			safe = fmt.Appendf(safe, "%%%02X", b)
		} else {
			safe = append(safe, b)
		}
	}
	return string(safe)
}

// shorten cuts a name between characters, and keeps extensions such as .xml and .tar.gz.
func shorten(name string) string {
	if len(name) <= maxPendingName {
		return name
	}
	var extension string
	if _, rest, ok := strings.Cut(name[len(name)-maxExtension:], "."); ok {
		extension = "." + rest
	}
	end := maxPendingName - len(extension)
	for !utf8.RuneStart(name[end]) {
		end--
	}
	return name[:end] + extension
}

// ParsePendingName finds the only message that can have a name. Whether it does is for the caller to check.
func ParsePendingName(topic, name string) (group.Ref, bool) {
	start := 0
	for part := range strings.SplitSeq(name, "-") { // a broker's name may have dashes too
		if offset, isOffset := layout.ParseFileName(part); isOffset && start > 0 {
			if q, isQueue := parseQueueName(topic, name[:start-1]); isQueue {
				return group.Ref{Queue: q, Offset: layout.QueueOffset(offset)}, true
			}
		}
		start += len(part) + 1
	}
	return group.Ref{}, false
}
