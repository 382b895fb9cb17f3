import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.TreeSet;
import org.apache.rocketmq.client.consumer.DefaultMQPullConsumer;
import org.apache.rocketmq.client.consumer.PullResult;
import org.apache.rocketmq.client.consumer.PullStatus;
import org.apache.rocketmq.common.message.MessageClientExt;
import org.apache.rocketmq.common.message.MessageExt;
import org.apache.rocketmq.common.message.MessageQueue;

/** A request to read each queue of a topic from a group's offset, and to commit the offset reached. */
@SuppressWarnings("deprecation") // the pull consumer is the only one that can tell when a queue has been drained
final class Consuming {
    String group;
    String topic;
    String tags = "*";
    long limit = Long.MAX_VALUE;
    int sendBack;
    boolean fromMinimum;

    static final class Received {
        String topic;
        String broker;
        int queue;
        long offset;
        String id;
        byte[] body;
        Map<String, String> properties;
        int reconsumes;
        long bornMillis;
        long storedMillis;

        Received(MessageExt m, MessageQueue from) {
            broker = from.getBrokerName();
            topic = m.getTopic();
            queue = m.getQueueId();
            offset = m.getQueueOffset();
            id = m instanceof MessageClientExt pulled ? pulled.getOffsetMsgId() : m.getMsgId();
            body = m.getBody();
            properties = m.getProperties();
            reconsumes = m.getReconsumeTimes();
            bornMillis = m.getBornTimestamp();
            storedMillis = m.getStoreTimestamp();
        }
    }

    List<Received> run() throws Exception {
        DefaultMQPullConsumer consumer = new DefaultMQPullConsumer(group, Driver.signer());
        consumer.start();
        try {
            List<Received> received = new ArrayList<>();
            for (MessageQueue queue : new TreeSet<>(consumer.fetchSubscribeMessageQueues(topic))) {
                drain(consumer, queue, received);
            }
            return received;
        } finally {
            consumer.shutdown();
        }
    }

    private void drain(DefaultMQPullConsumer consumer, MessageQueue queue, List<Received> received) throws Exception {
        long offset = fromMinimum ? consumer.minOffset(queue) : Math.max(0, consumer.fetchConsumeOffset(queue, true));
        for (long left = limit; left > 0; ) {
            PullResult pulled = consumer.pull(queue, tags, offset, (int) Math.min(left, 32));
            if (pulled.getPullStatus() == PullStatus.FOUND) {
                for (MessageExt m : pulled.getMsgFoundList()) {
                    received.add(new Received(m, queue));
                    left--;
                    if (sendBack != 0) {
                        consumer.sendMessageBack(m, sendBack, queue.getBrokerName());
                    }
                }
            }
            if (pulled.getNextBeginOffset() == offset) {
                break;
            }
            offset = pulled.getNextBeginOffset();
        }
        consumer.updateConsumeOffset(queue, offset); // or shutdown would commit the offset that was fetched
        consumer.getOffsetStore().updateConsumeOffsetToBroker(queue, offset, false);
    }
}
