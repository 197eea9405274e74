package trigger

import (
	"context"
	"sync"
	"time"

	"github.com/nodemedic/nodemedic/shared/client/aws"
	"github.com/nodemedic/nodemedic/shared/cluster/instance"
	"github.com/nodemedic/nodemedic/shared/util/timeutil"
)

// batchWindow is how long a DescribeInstances request waits for the IDs of other drains.
const batchWindow = 200 * time.Millisecond

// instanceBatcher combines the periodic DescribeInstances requests of a run's drains. Separate requests for a burst of
// 200 nodes would use the whole refill rate of the account's EC2 token bucket.
type instanceBatcher struct {
	mutex   sync.Mutex
	pending *instanceBatch
}

type instanceBatch struct {
	ids  []instance.ID
	send func() (map[instance.ID]instance.Instance, error)
}

// describeInstance returns EC2's description of id, which is zero if EC2 does not list it.
func (b *instanceBatcher) describeInstance(ctx context.Context, client *aws.Client, id instance.ID) (instance.Instance, error) {
	b.mutex.Lock()
	if b.pending == nil {
		b.pending = &instanceBatch{send: sync.OnceValues(func() (map[instance.ID]instance.Instance, error) {
			_ = timeutil.Sleep(ctx, batchWindow) // the request below reports a cancellation
			b.mutex.Lock()
			ids := b.pending.ids
			b.pending = nil
			b.mutex.Unlock()
			ctx, cancel := context.WithTimeout(ctx, ec2Timeout)
			defer cancel()
			return client.DescribeInstances(ctx, ids)
		})}
	}
	batch := b.pending
	batch.ids = append(batch.ids, id)
	b.mutex.Unlock()
	instances, err := batch.send()
	return instances[id], err
}
