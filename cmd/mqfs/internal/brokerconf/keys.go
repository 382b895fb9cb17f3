package brokerconf

import (
	"errors"
	"fmt"
	"math"
	"net/netip"
	"path/filepath"
	"regexp"
	"strings"
	"time"

	"mqfs/cmd/mqfs/internal/parse"
)

// keys returns, for each key that mqfs reads, the function that takes its value. The keys are in lower case.
func (r *reader) keys() map[string]func(text string) error {
	s := &r.Settings
	return map[string]func(string) error{
		"storepathrootdir":            parse.Into(&r.Store, parsePath),
		"storepathcommitlog":          parse.Into(&r.LogDirs, parsePaths),
		"readonlycommitlogstorepaths": parse.Into(&r.readOnlyLogDirs, parsePaths),
		"storepathdledgercommitlog":   parse.Into(&r.ledgerDirs, parsePaths),

		"mappedfilesizecommitlog":    parse.Into(&s.SegmentSize, parseJavaInt[int64]),
		"mappedfilesizeconsumequeue": parse.Into(&s.QueueFileSize, parseJavaInt[int64]),
		"maxhashslotnum":             parse.Into(&s.IndexSlots, parseJavaInt[int32]),
		"maxindexnum":                parse.Into(&s.IndexEntries, parseJavaInt[int32]),
		"maxmessagesize":             parse.Into(&s.MaxMessageSize, parseJavaInt[int64]),

		"filereservedtime":            parse.Into(&s.Retention, parseReservedHours),
		"deletewhen":                  parse.Into(&s.DeleteWhen, parse.Hours),
		"diskmaxusedspaceratio":       parse.Into(&s.UrgentRatio, r.clampedPercent(10, 95)),
		"diskspacecleanforciblyratio": parse.Into(&s.ForceCleanRatio, r.clampedPercent(30, 85)),
		"cleanfileforciblyenable":     parse.Into(&r.forceClean, parseBool),

		"flushdisktype":         parse.Into(&r.Async, parse.Either("ASYNC_FLUSH", "SYNC_FLUSH")),
		"messageindexenable":    parse.Into(&s.IndexOff, parse.Either("false", "true")),
		"messageindexsafe":      parse.Into(new(bool), parseBool), // recovery always completes the Index, which meets either value
		"defaulttopicqueuenums": parse.Into(&r.Queues, parse.Queues),

		"brokerip1":  r.setAddress,
		"listenport": r.setPort,

		"enabledlegercommitlog": r.setDLedger,
		"storetype":             r.setStoreType,
		"enablecontrollermode":  r.setControllerMode,
	}
}

var (
	parseBool       = parse.Either("true", "false")
	hostNamePattern = regexp.MustCompile(`^([\w-]+\.)*[\w-]*[A-Za-z][\w-]*$`)
)

// clampedPercent returns a parser for a percentage that a broker holds to a range.
func (r *reader) clampedPercent(least, most int) func(string) (int, error) {
	return func(text string) (int, error) {
		asked, err := parse.Int(text, 0, 100)
		percent := min(max(asked, least), most)
		if percent != asked {
			r.Notes = append(r.Notes, fmt.Sprintf("%s is taken as %d, since a broker holds it to %d..%d", r.line, percent, least, most))
		}
		return percent, err
	}
}

func (r *reader) setAddress(text string) error {
	addr, err := netip.ParseAddr(text)
	switch {
	case err == nil:
		r.Host = netip.AddrPortFrom(addr.Unmap().WithZone(""), r.Host.Port())
	case hostNamePattern.MatchString(text):
		r.Notes = append(r.Notes, fmt.Sprintf("%s is not looked up, so new message ids name %v", r.line, r.Host.Addr()))
	default:
		return errors.New("give an IP address")
	}
	return nil
}

func (r *reader) setPort(text string) error {
	port, err := parse.Int(text, 0, math.MaxUint16)
	r.Host = netip.AddrPortFrom(r.Host.Addr(), uint16(port))
	return err
}

func (r *reader) setControllerMode(text string) error {
	on, err := parseBool(text)
	if on { // the broker's epoch file may lie outside the store
		r.Unwritable = "enableControllerMode=true"
	}
	return err
}

func (r *reader) setDLedger(text string) (err error) {
	if r.ledger, err = parseBool(text); r.ledger {
		r.Unwritable, r.OtherLayout = r.line, true
	}
	return err
}

func (r *reader) setStoreType(text string) error {
	rocks, err := parse.Either("defaultRocksDB", "default")(text)
	if rocks {
		r.Unwritable, r.OtherLayout = r.line, true
	}
	return err
}

func parseJavaInt[T int32 | int64](text string) (T, error) {
	n, err := parse.Int(text, 1, math.MaxInt32)
	return T(n), err
}

func parseReservedHours(text string) (time.Duration, error) {
	hours, err := parse.Int(text, 0, math.MaxInt32)
	if err != nil {
		return 0, errors.New("give a whole number of hours, such as 72")
	}
	if hours > int(math.MaxInt64/time.Hour) {
		return 0, nil // centuries are how a broker is told "forever"
	}
	// To a broker 0 is "at once", but to the engine it is "never".
	return max(time.Duration(hours)*time.Hour, time.Second), nil
}

func parsePath(text string) (string, error) {
	if text == "" || strings.ContainsAny(text[:1], `"'`) {
		return "", errors.New("give a path, without quotes")
	}
	return filepath.Clean(text), nil
}

func parsePaths(text string) ([]string, error) { return parse.List(text, ",", parsePath) }
