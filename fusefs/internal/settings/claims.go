package settings

import (
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"mqfs/internal/age"
)

// MaxAttempts is the name of the setting that decides when a message becomes a dead letter.
const MaxAttempts = "max-attempts"

// maxDelays is how many attempts may have a retry delay of their own.
const maxDelays = 32

func parseClaimTimeout(text string, into *Values) error {
	d, ok := age.Parse(text)
	if !ok || d <= 0 {
		return errors.New("give a time above 0 with its unit, such as 30s, 5m or 1d")
	}
	into.ClaimTimeout = d
	return nil
}

func parseMaxAttempts(text string, into *Values) error {
	n, err := strconv.ParseInt(text, 10, 32)
	if err != nil || n < 1 {
		return errors.New("give a whole number from 1 to 2147483647")
	}
	into.MaxAttempts = int(n)
	return nil
}

func parseRetryDelays(text string, into *Values) error {
	words := strings.Fields(text)
	bad := fmt.Errorf("give a time with its unit, such as 0, 500ms or 10s, or up to %d with spaces between, such as 10s 1m 10m", maxDelays)
	if len(words) == 0 || len(words) > maxDelays {
		return bad
	}
	delays := make([]time.Duration, len(words))
	for i, w := range words {
		var ok bool
		if delays[i], ok = age.Parse(w); !ok || delays[i] < 0 {
			return bad
		}
	}
	into.RetryDelays = delays
	return nil
}

func formatRetryDelays(v *Values) string {
	words := make([]string, len(v.RetryDelays))
	for i, d := range v.RetryDelays {
		words[i] = age.Format(d)
	}
	return strings.Join(words, " ")
}

func parseCountReads(text string, into *Values) error {
	if into.CountReads = isWord(text, "on"); !into.CountReads && !isWord(text, "off") {
		return errors.New("give on or off")
	}
	return nil
}

func formatCountReads(v *Values) string {
	if v.CountReads {
		return "on"
	}
	return "off"
}
