import com.alibaba.fastjson.JSONObject;
import java.util.Map;
import org.apache.rocketmq.client.MQAdmin;
import org.apache.rocketmq.client.consumer.DefaultMQPullConsumer;
import org.apache.rocketmq.client.consumer.MessageSelector;
import org.apache.rocketmq.client.consumer.PullResult;
import org.apache.rocketmq.common.message.MessageQueue;

/** The classic pull consumer, which leaves queues and offsets to its caller. */
@SuppressWarnings("deprecation")
final class PullClient implements Client {
    private final DefaultMQPullConsumer consumer;
    private final MessageSelector selector;
    private final boolean longPolling;

    PullClient(String name, JSONObject options) throws Exception {
        selector = Settings.selector(options);
        longPolling = options.getLongValue("holdMillis") > 0;
        consumer = new DefaultMQPullConsumer(options.getString("group"), Settings.signer(options));
        Settings.apply(consumer, name, options);
        consumer.setBrokerSuspendMaxTimeMillis(options.getLongValue("holdMillis"));
        consumer.start();
    }

    @Override
    public Map<String, Object> serve(String op, JSONObject request) throws Exception {
        MessageQueue queue = Convert.stockQueue(request.getJSONObject("queue"));
        long offset = request.getLongValue("offset");
        return switch (op) {
            case "pull" -> Map.of("pulled", pull(queue, offset, request.getIntValue("count")));
            case "commit" -> commit(queue, offset);
            case "committed" -> Map.of("offset", consumer.fetchConsumeOffset(queue, true));
            default -> lookUpOffset(consumer, op, request);
        };
    }

    @Override
    public void close() {
        consumer.shutdown();
    }

    /** Serves the offset queries, which admin clients have too. */
    static Map<String, Object> lookUpOffset(MQAdmin client, String op, JSONObject request) throws Exception {
        MessageQueue queue = Convert.stockQueue(request.getJSONObject("queue"));
        long offset = switch (op) {
            case "minOffset" -> client.minOffset(queue);
            case "maxOffset" -> client.maxOffset(queue);
            case "offsetAt" -> client.searchOffset(queue, request.getLongValue("time"));
            default -> throw Client.unsupported(op);
        };
        return Map.of("offset", offset);
    }

    private Map<String, Object> pull(MessageQueue queue, long offset, int count) throws Exception {
        PullResult result = longPolling // for which 4.9 takes only tags
                ? consumer.pullBlockIfNotFound(queue, selector.getExpression(), offset, count)
                : consumer.pull(queue, selector, offset, count);
        return Map.of(
                "status", result.getPullStatus().name(),
                "next", result.getNextBeginOffset(),
                "min", result.getMinOffset(),
                "max", result.getMaxOffset(),
                "messages", Convert.deliveries(result.getMsgFoundList()));
    }

    private Map<String, Object> commit(MessageQueue queue, long offset) throws Exception {
        consumer.updateConsumeOffset(queue, offset);
        consumer.getOffsetStore().updateConsumeOffsetToBroker(queue, offset, false);
        return Map.of();
    }
}
