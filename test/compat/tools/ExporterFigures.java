import java.util.HashMap;
import java.util.List;
import java.util.Map;

/**
 * Reads a broker's runtime table with the types and positions that rocketmq-exporter assumes. The
 * exporter has no fallback, so one missing or malformed figure costs it all of a broker's metrics.
 */
final class ExporterFigures {
    private static final String LONGS = """
            msgPutTotalYesterdayMorning msgPutTotalTodayMorning msgPutTotalTodayNow
            msgGetTotalYesterdayMorning msgGetTotalTodayMorning msgGetTotalTodayNow
            sendThreadPoolQueueSize sendThreadPoolQueueCapacity sendThreadPoolQueueHeadWaitTimeMills
            pullThreadPoolQueueSize pullThreadPoolQueueCapacity pullThreadPoolQueueHeadWaitTimeMills
            queryThreadPoolQueueSize queryThreadPoolQueueCapacity queryThreadPoolQueueHeadWaitTimeMills
            putMessageEntireTimeMax getMessageEntireTimeMax putMessageTimesTotal putMessageSizeTotal
            commitLogMinOffset commitLogMaxOffset dispatchMaxBuffer dispatchBehindBytes bootTimestamp
            pageCacheLockTimeMills earliestMessageTimeStamp startAcceptSendRequestTimeStamp
            remainTransientStoreBufferNumbs""";
    private static final List<String> DOUBLES =
            List.of("commitLogDiskRatio", "consumeQueueDiskRatio", "putMessageAverageSize");
    private static final List<String> RATES =
            List.of("putTps", "getFoundTps", "getMissTps", "getTotalTps", "getTransferedTps", "getTransferredTps");
    private static final List<String> SPANS = List.of("10", "60", "600");

    private ExporterFigures() {
    }

    static Map<String, Number> parse(Map<String, String> table) {
        Map<String, Number> figures = new HashMap<>();
        for (String key : LONGS.split("\\s+")) {
            figures.put(key, Long.parseLong(table.get(key)));
        }
        figures.put("brokerVersion", Integer.parseInt(table.get("brokerVersion")));
        DOUBLES.forEach(key -> figures.put(key, Double.parseDouble(table.get(key))));
        for (String key : RATES) {
            String[] rates = table.get(key).split(" ");
            for (int i = 0; i < SPANS.size(); i++) {
                figures.put(key + SPANS.get(i), Double.parseDouble(rates[i]));
            }
        }
        for (String bucket : table.get("putMessageDistributeTime").split(" ")) {
            String[] labelAndCount = bucket.split(":");
            figures.put(labelAndCount[0], Integer.parseInt(labelAndCount[1]));
        }
        figures.put("remainHowManyDataToFlush", bytes(table.get("remainHowManyDataToFlush").split(" "), 0));
        String[] capacity = table.get("commitLogDirCapacity").split(" ");
        figures.put("capacityTotal", bytes(capacity, 2));
        figures.put("capacityFree", bytes(capacity, 6));
        table.forEach((key, value) -> {
            if (key.startsWith("scheduleMessageOffset")) {
                String[] offsets = value.split(",");
                figures.put(key, Long.parseLong(offsets[1]) - Long.parseLong(offsets[0]));
            }
        });
        return figures;
    }

    private static double bytes(String[] words, int at) {
        return Double.parseDouble(words[at]) * Math.pow(1024, "BKMGTPE".indexOf(words[at + 1].charAt(0)));
    }
}
