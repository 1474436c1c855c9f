import com.alibaba.fastjson.JSONObject;
import java.util.List;
import java.util.Map;
import java.util.function.Consumer;
import org.apache.rocketmq.client.consumer.DefaultLitePullConsumer;
import org.apache.rocketmq.common.message.MessageExt;
import org.apache.rocketmq.common.message.MessageQueue;

/** A lite pull consumer with a thread that polls, reports and commits. */
final class LitePullClient implements Client {
    private static final long POLL_MILLIS = 100;

    private final DefaultLitePullConsumer consumer;
    private final String topic;
    private final Thread poller;
    private volatile boolean closing;

    LitePullClient(String name, JSONObject options, Consumer<List<MessageExt>> report) throws Exception {
        topic = options.getString("topic");
        consumer = new DefaultLitePullConsumer(options.getString("group"), Settings.signer(options));
        Settings.apply(consumer, name, options);
        consumer.setMessageModel(Settings.model(consumer.getMessageModel(), options));
        consumer.setConsumeFromWhere(Settings.startPoint(options));
        consumer.setConsumeTimestamp(Settings.startTime(options));
        consumer.setAutoCommit(false);
        MessageQueue queue = Convert.stockQueue(options.getJSONObject("assign"));
        if (queue == null) {
            consumer.subscribe(topic, Settings.selector(options));
            consumer.start();
        } else {
            // Unpaused, the client starts pulling from 0, and may keep what arrives after the seek.
            consumer.assign(List.of(queue));
            consumer.pause(List.of(queue));
            consumer.start();
            consumer.seek(queue, options.getLongValue("seekTo"));
            consumer.resume(List.of(queue));
        }
        poller = new Thread(() -> poll(report), "poll-" + name);
        poller.start();
    }

    @Override
    public Map<String, Object> serve(String op, JSONObject request) throws Exception {
        if (!"assigned".equals(op)) {
            throw Client.unsupported(op);
        }
        return Convert.queuesOf(topic, consumer.assignment());
    }

    @Override
    public void close() throws InterruptedException {
        closing = true;
        poller.join();
        consumer.shutdown();
    }

    @SuppressWarnings("deprecation") // 4.9 has only commitSync
    private void poll(Consumer<List<MessageExt>> report) {
        while (!closing) {
            List<MessageExt> messages = consumer.poll(POLL_MILLIS);
            if (!messages.isEmpty()) {
                report.accept(messages);
                consumer.commitSync();
            }
        }
    }
}
