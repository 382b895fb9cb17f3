// Package parse turns the text of flags, mount options and broker.conf into values.
// An error says what to give instead; the caller adds the name and the text.
package parse

import (
	"errors"
	"fmt"
	"math"
	"net"
	"os/user"
	"slices"
	"strconv"
	"strings"
	"time"

	"mqfs/backend"

	"mqfs/internal/age"
	"mqfs/internal/bytesize"
)

// Into returns a function that parses text into a field.
func Into[T any](field *T, parse func(string) (T, error)) func(text string) error {
	return func(text string) (err error) {
		*field, err = parse(text)
		return err
	}
}

// Size reads a number of bytes, with or without a unit.
func Size(text string) (int64, error) {
	n, ok := bytesize.Parse(text)
	if !ok {
		return 0, errors.New("give a size such as 4096, 64KiB or 1.5GiB")
	}
	return n, nil
}

// Int reads a decimal number from least to most.
func Int(text string, least, most int) (int, error) {
	n, err := strconv.Atoi(text)
	if err != nil || n < least || n > most {
		return 0, fmt.Errorf("give a whole number from %d to %d", least, most)
	}
	return n, nil
}

// Queues reads the number of queues in a topic.
func Queues(text string) (int, error) { return Int(text, 1, backend.MaxQueues) }

// ageFrom reads an age. For a bad one, or one below least, the error is the advice.
func ageFrom(text string, least time.Duration, advice string) (time.Duration, error) {
	d, ok := age.Parse(text)
	if !ok || d < least {
		return 0, errors.New(advice)
	}
	return d, nil
}

// Retention reads an age, or "forever", which gives 0. It refuses "0", which could mean either "at once" or "never".
func Retention(text string) (time.Duration, error) {
	if strings.EqualFold(text, "forever") {
		return 0, nil
	}
	return ageFrom(text, time.Nanosecond, "give an age such as 90m, 72h or 3d, or forever")
}

func PositiveAge(text string) (time.Duration, error) {
	return ageFrom(text, time.Nanosecond, "give a time above 0, such as 30s, 5m or 1d")
}

// Delay reads an age that may be 0.
func Delay(text string) (time.Duration, error) {
	return ageFrom(text, 0, "give a time such as 0, 500ms, 10s or 1h")
}

// List reads the items between any of the separators, without the space around them.
func List[T any](text, separators string, parse func(string) (T, error)) (items []T, _ error) {
	for field := range strings.FieldsFuncSeq(text, func(r rune) bool { return strings.ContainsRune(separators, r) }) {
		item, err := parse(strings.TrimSpace(field))
		if err != nil {
			return nil, err
		}
		items = append(items, item)
	}
	return items, nil
}

// Hours reads hours of the day, separated by commas or, as in broker.conf, by semicolons.
func Hours(text string) ([]int, error) {
	hours, err := List(text, ",;", func(hour string) (int, error) { return Int(hour, 0, 23) })
	if err != nil || len(hours) == 0 {
		return nil, errors.New("give hours from 00 to 23, such as 04 or 04;16")
	}
	slices.Sort(hours)
	return slices.Compact(hours), nil
}

// CleanRatio reads a percentage of disk use, or "off", which is 0.
func CleanRatio(text string) (int, error) {
	if strings.EqualFold(text, "off") {
		return 0, nil
	}
	percent, err := Int(strings.TrimSuffix(text, "%"), 0, 99)
	if err != nil {
		return 0, errors.New("give a whole percentage from 1 to 99, or off")
	}
	return percent, nil
}

// Either returns a parser for one of two words in any letter case, which reports whether it was yes.
func Either(yes, no string) func(string) (bool, error) {
	return func(text string) (bool, error) {
		if !strings.EqualFold(text, yes) && !strings.EqualFold(text, no) {
			return false, fmt.Errorf("give %s or %s", yes, no)
		}
		return strings.EqualFold(text, yes), nil
	}
}

// Unquote removes one pair of single or double quotes, and reads no escapes.
func Unquote(value string) string {
	if n := len(value); n >= 2 && value[0] == value[n-1] && (value[0] == '"' || value[0] == '\'') {
		return value[1 : n-1]
	}
	return value
}

// Group reads the name or the gid of a Unix group. A gid needs no name on this machine.
func Group(text string) (*uint32, error) {
	if group, err := user.LookupGroup(text); err == nil {
		text = group.Gid
	}
	gid, err := strconv.ParseUint(text, 10, 32)
	if err != nil || gid == math.MaxUint32 {
		return nil, errors.New("there is no such group; give a name from /etc/group, or the number that 'getent group NAME' shows")
	}
	return new(uint32(gid)), nil
}

// Path refuses the empty path, which an unset shell variable gives.
func Path(text string) (string, error) {
	if text == "" {
		return "", errors.New("give a path")
	}
	return text, nil
}

// NameServers reads a list of HOST or HOST:PORT. It takes semicolons too, as RocketMQ's NAMESRV_ADDR has them.
func NameServers(text string) (addresses []string, _ error) {
	bad := errors.New("give HOST:PORT, such as 127.0.0.1:9876, or several with commas between")
	for address := range strings.FieldsFuncSeq(text, func(r rune) bool { return strings.ContainsRune(",; \t\r\n", r) }) {
		if !strings.Contains(address, ":") {
			address = net.JoinHostPort(address, "9876") // a name server's usual port
		}
		host, port, err := net.SplitHostPort(address)
		if err == nil {
			_, err = Int(port, 1, 65535)
		}
		if err != nil || host == "" || strings.ContainsAny(host, "/@") {
			return nil, bad
		}
		addresses = append(addresses, address)
	}
	if len(addresses) == 0 {
		return nil, bad
	}
	return addresses, nil
}
