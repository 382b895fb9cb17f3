package brokers

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"mqfs/backend"
	"mqfs/cluster/internal/remoting"
)

// stragglerWait is how long the other name servers have, once one has given an answer.
const stragglerWait = 100 * time.Millisecond

// AskNameServers returns the answers of the name servers that have one. All are asked, as one that has
// just started knows only part of the cluster. There are none, and no error, if the topic asked for is unknown.
func AskNameServers[T any](ctx context.Context, c *Client, request remoting.Command) ([]T, error) {
	type answer struct {
		value T
		failure
	}
	answers := make(chan answer, len(c.nameServers))
	for _, address := range c.nameServers {
		go func() { // It outlives the caller by at most the time limit, so that a hung server is detected.
			reply, err := c.wire.Call(context.WithoutCancel(ctx), address, request)
			if err != nil {
				answers <- answer{failure: failure{address: address, err: unreachable(context.Background(), "the name server", address, err)}}
				return
			}
			value, err := remoting.ParseBody[T]("the name server at "+address, reply)
			answers <- answer{value, failure{address, reply.Code, err}}
		}()
	}
	var values []T
	var failures []failure
	var enough <-chan time.Time
	unknown, kind := false, backend.ErrUnavailable
	for range c.nameServers {
		select {
		case a := <-answers:
			switch {
			case a.err == nil:
				values, enough = append(values, a.value), time.After(stragglerWait)
			case a.code == remoting.TopicNotExist:
				unknown = true
			case errors.Is(a.err, backend.ErrDenied):
				kind = backend.ErrDenied
				fallthrough
			default:
				failures = append(failures, a.failure)
			}
		case <-enough:
			return values, nil
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
	if len(values) > 0 || unknown {
		return values, nil
	}
	var causes []string
	for _, f := range failures {
		causes = append(causes, c.explain(ctx, f))
	}
	return nil, backend.Errorf(kind, "no name server answers; check --namesrv and --tls, and that one is running: %s", strings.Join(causes, "; "))
}

// failure is why an address gave no answer as a name server.
type failure struct {
	address string
	code    int // of its reply, if any
	err     error
}

// explain says which of RocketMQ's other servers is at an address, if that can be told.
func (c *Client) explain(ctx context.Context, f failure) string {
	const (
		instead    = "; give a name server's address, whose port is usually 9876"
		whyNoProxy = ". A proxy hides the brokers, and can neither list topics nor look up keys" + instead + ": it is namesrvAddr in the proxy's settings"
	)
	switch {
	case errors.Is(f.err, remoting.ErrHTTP2):
		return f.address + " speaks HTTP/2, as a proxy's gRPC port does" + whyNoProxy
	case errors.Is(f.err, backend.ErrDenied):
		return f.err.Error() + "; it is probably a broker, as name servers check no credentials" + instead
	case f.code != remoting.NotSupported:
		return f.err.Error()
	}
	switch reply, err := c.wire.Call(ctx, f.address, remoting.Request(remoting.GetBrokerConfig)); {
	case err != nil:
		return f.err.Error()
	case reply.Code == remoting.NotSupported:
		return f.address + " is a RocketMQ proxy or controller" + whyNoProxy
	case reply.Code != remoting.Success:
		return f.address + " is a broker" + instead
	default:
		return fmt.Sprintf("%s is a broker, whose name servers are %.300q%s", f.address, parseSettings(reply).NameServers, instead)
	}
}

// HasNameServerBefore reports whether one of the name servers that answer is older than a version.
func (c *Client) HasNameServerBefore(ctx context.Context, version int) bool {
	return slices.ContainsFunc(c.nameServers, func(address string) bool {
		reply, err := c.wire.Call(ctx, address, remoting.Request(remoting.GetClusterInfo))
		return err == nil && reply.Code == remoting.Success && reply.Version < version
	})
}

// TellNameServers makes a change on all name servers, and fails if any refuses.
// It need reach only one, because a name server that is down restarts empty.
func (c *Client) TellNameServers(ctx context.Context, request remoting.Command) error {
	var all errgroup.Group
	failures := make([]error, len(c.nameServers))
	for i, address := range c.nameServers {
		all.Go(func() error {
			reply, err := c.wire.Call(ctx, address, request)
			if failures[i] = unreachable(ctx, "the name server", address, err); err != nil || reply.Code == remoting.Success {
				return nil
			}
			if failures[i] = reply.Refusal("the name server at " + address); reply.Code == remoting.NotSupported { // it is none
				return nil
			}
			return failures[i]
		})
	}
	if err := all.Wait(); err != nil || slices.Contains(failures, nil) {
		return err
	}
	return failures[0]
}
