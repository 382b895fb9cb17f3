package settings

import (
	"context"
	"errors"
	"regexp"
	"slices"
	"strings"
	"sync"
	"time"

	"mqfs/backend"
	"mqfs/internal/age"
	"mqfs/internal/bytesize"
)

// The settings that a store keeps in a topic's backend.Policy.
const (
	Retention  = "retention"
	MaxBytes   = "max-bytes"
	Keep       = "keep"
	UniqueKeys = "unique-keys"
)

// PolicyNames lists them.
func PolicyNames() []string { return []string{Retention, MaxBytes, Keep, UniqueKeys} }

// IsPolicy reports whether a name is one of the PolicyNames.
func IsPolicy(name string) bool { return slices.Contains(PolicyNames(), name) }

// Policies is a Store for the PolicyNames. The back end must offer Policies, and for Set a Deleter.
type Policies struct {
	can       *backend.Capabilities
	inherited func() time.Duration // the store's retention, or 0
}

// NewPolicies returns those of a back end.
func NewPolicies(can *backend.Capabilities) Policies {
	p := Policies{can, func() time.Duration { return can.Status().Settings.Retention }}
	if can.SoleWriter {
		p.inherited = sync.OnceValue(p.inherited)
	}
	return p
}

// Text returns the value in force, as a line that Set takes.
func (p Policies) Text(scope Scope, name string) string {
	text := p.Saved(scope, name)
	if text == Default {
		text = formatRetention(p.inherited())
	}
	return text + "\n"
}

// Saved returns the text with which Set would restore a setting.
func (p Policies) Saved(scope Scope, name string) string {
	switch own := p.can.Policies.Policy(scope.Topic); {
	case name == Keep && own.DropAcknowledged:
		return "unacknowledged"
	case name == Keep:
		return "all"
	case name == MaxBytes && own.MaxBytes == 0, name == UniqueKeys && own.UniqueKeys == 0:
		return "off"
	case name == UniqueKeys:
		return age.Format(own.UniqueKeys)
	case name == MaxBytes:
		return bytesize.Format(own.MaxBytes)
	case own.Retention == 0:
		return Default
	default:
		return formatRetention(own.Retention)
	}
}

func formatRetention(d time.Duration) string {
	if d <= 0 {
		return "forever"
	}
	return age.Format(d)
}

// Check returns the backend.ErrInvalid that Set would.
func (Policies) Check(name string, file []byte) error {
	_, err := parsePolicy(name, file)
	return err
}

// Set durably gives a setting the value in a file's bytes.
func (p Policies) Set(ctx context.Context, scope Scope, name string, file []byte) error {
	change, err := parsePolicy(name, file)
	if err != nil {
		return err
	}
	return p.can.Deleter.SetPolicy(ctx, scope.Topic, scope.Epoch, change)
}

func parsePolicy(name string, file []byte) (change func(*backend.Policy), _ error) {
	text, err := decode(name, file)
	if err != nil {
		return nil, err
	}
	var value backend.Policy
	switch name {
	case Retention:
		value.Retention, err = parseRetention(text)
		change = func(p *backend.Policy) { p.Retention = value.Retention }
	case MaxBytes:
		value.MaxBytes, err = parseMaxBytes(text)
		change = func(p *backend.Policy) { p.MaxBytes = value.MaxBytes }
	case UniqueKeys:
		if !isWord(text, Default, "off", "none") {
			value.UniqueKeys, err = parseAge(text, "off")
		}
		change = func(p *backend.Policy) { p.UniqueKeys = value.UniqueKeys }
	default:
		if value.DropAcknowledged = isWord(text, "unacknowledged"); !value.DropAcknowledged && !isWord(text, "all", Default) {
			err = errors.New("give all, or unacknowledged to delete what every group has acknowledged")
		}
		change = func(p *backend.Policy) { p.DropAcknowledged = value.DropAcknowledged }
	}
	return change, invalid(name, text, err)
}

func isWord(text string, words ...string) bool {
	return slices.ContainsFunc(words, func(w string) bool { return strings.EqualFold(text, w) })
}

// doubtfulSize matches two lines, a bare number with a dot, and a dot that may part thousands.
var doubtfulSize = regexp.MustCompile(`[\r\n]|^[0-9]*\.[0-9]*\s*[bB]?$|\.[0-9]{3}\s*[a-zA-Z]`)

func parseRetention(text string) (time.Duration, error) {
	switch {
	case isWord(text, Default):
		return 0, nil
	case isWord(text, "forever"):
		return backend.Forever, nil
	}
	return parseAge(text, "forever")
}

// parseAge's error offers the setting's other value.
func parseAge(text, other string) (time.Duration, error) {
	switch d, ok := age.Parse(text); {
	case age.MayMeanMonths(text):
		return 0, errors.New("a capital M could mean months or minutes; give days, as in 30d, or minutes with a small m")
	case !ok || d <= 0:
		return 0, errors.New("give an age above 0 with its unit, such as 90m, 72h or 30d, or " + other)
	default:
		return d, nil
	}
}

func parseMaxBytes(text string) (int64, error) {
	if isWord(text, Default, "off", "none") {
		return 0, nil
	}
	n, ok := bytesize.Parse(text)
	if !ok || n == 0 || doubtfulSize.MatchString(text) {
		return 0, errors.New("give one size above 0, such as 500MB or 1.5GiB, or off")
	}
	return n, nil
}
