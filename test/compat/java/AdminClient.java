import com.alibaba.fastjson.JSONObject;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import org.apache.rocketmq.client.consumer.store.ReadOffsetType;
import org.apache.rocketmq.client.consumer.store.RemoteBrokerOffsetStore;
import org.apache.rocketmq.client.impl.MQClientManager;
import org.apache.rocketmq.client.impl.factory.MQClientInstance;
import org.apache.rocketmq.common.TopicConfig;
import org.apache.rocketmq.common.constant.PermName;
import org.apache.rocketmq.common.message.MessageExt;
import org.apache.rocketmq.common.message.MessageQueue;
import org.apache.rocketmq.tools.admin.DefaultMQAdminExt;

/** The admin API on which mqadmin and the dashboard are built. */
final class AdminClient implements Client {
    private final DefaultMQAdminExt admin;

    AdminClient(String name, JSONObject options) throws Exception {
        admin = new DefaultMQAdminExt(Settings.signer(options), Settings.TIMEOUT_MILLIS);
        Settings.apply(admin, name, options);
        admin.start();
    }

    @Override
    public Map<String, Object> serve(String op, JSONObject request) throws Exception {
        String topic = request.getString("topic");
        String group = request.getString("group");
        return switch (op) {
            case "createTopic" -> createTopic(request.getString("broker"), topic, request.getIntValue("count"));
            case "topics" -> Map.of("names", admin.fetchAllTopicList().getTopicList());
            case "route" -> route(topic);
            case "brokers" -> brokers();
            case "producers" -> producers(group, topic);
            case "committed" -> committed(group, Convert.stockQueue(request.getJSONObject("queue")));
            case "findById" -> found(List.of(admin.viewMessage(topic, request.getString("key"))));
            case "findByKey" -> found(admin.queryMessage(topic, request.getString("key"), request.getIntValue("count"),
                    request.getLongValue("time"), request.getLongValue("until")).getMessageList());
            case "resetOffsets" -> resetOffsets(group, topic, request.getLongValue("time"));
            default -> PullClient.lookUpOffset(admin, op, request);
        };
    }

    @Override
    public void close() {
        admin.shutdown();
    }

    private static Map<String, Object> found(List<MessageExt> messages) {
        return Map.of("messages", Convert.deliveries(messages));
    }

    private Map<String, Object> resetOffsets(String group, String topic, long time) throws Exception {
        return Convert.queuesOf(topic, admin.resetOffsetByTimestamp(topic, group, time, true).keySet());
    }

    private Map<String, Object> createTopic(String broker, String topic, int queues) throws Exception {
        int permissions = PermName.PERM_READ | PermName.PERM_WRITE;
        admin.createAndUpdateTopicConfig(broker, new TopicConfig(topic, queues, queues, permissions));
        return Map.of();
    }

    private Map<String, Object> route(String topic) throws Exception {
        List<MessageQueue> queues = new ArrayList<>();
        for (var share : admin.examineTopicRouteInfo(topic).getQueueDatas()) {
            for (int id = 0; id < share.getWriteQueueNums(); id++) {
                queues.add(new MessageQueue(topic, share.getBrokerName(), id));
            }
        }
        return Convert.queuesOf(topic, queues);
    }

    private Map<String, Object> brokers() throws Exception {
        List<Map<String, Object>> brokers = new ArrayList<>();
        for (var group : admin.examineBrokerClusterInfo().getBrokerAddrTable().values()) {
            group.getBrokerAddrs().forEach((id, addr) -> brokers.add(
                    Map.of("cluster", group.getCluster(), "name", group.getBrokerName(), "id", id, "addr", addr)));
        }
        return Map.of("brokers", brokers);
    }

    private Map<String, Object> producers(String group, String topic) throws Exception {
        var connections = admin.examineProducerConnectionInfo(group, topic).getConnectionSet();
        return Map.of("names", connections.stream().map(connection -> connection.getClientId()).toList());
    }

    /** Asks as a consumer would, but without joining the group. */
    private Map<String, Object> committed(String group, MessageQueue queue) {
        MQClientInstance instance = MQClientManager.getInstance().getOrCreateMQClientInstance(admin);
        long offset = new RemoteBrokerOffsetStore(instance, group).readOffset(queue, ReadOffsetType.READ_FROM_STORE);
        if (offset < -1) {
            throw new IllegalStateException("the offset query failed; the client's log has the cause");
        }
        return Map.of("offset", offset);
    }
}
