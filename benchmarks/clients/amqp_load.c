/* An AMQP sender and reader on rabbitmq-c, so light that the broker sets the pace.
 *
 *   amqp_load send URL EXCHANGE COUNT SIZE WINDOW KEY...
 *   amqp_load read URL QUEUE COUNT SIZE PREFETCH
 *
 * It prints a line once it is connected, starts when it reads one, and exits with 0 only if every
 * message was confirmed, or arrived whole and once. A body starts with its number, big-endian.
 */
#include <amqp.h>
#include <amqp_tcp_socket.h>
#include <endian.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { CHANNEL = 1, FRAME_BYTES = 131072, FIRST_KEY = 7 };

static amqp_connection_state_t connection;

static void require(int condition, const char *problem) {
    if (!condition) {
        fprintf(stderr, "%s\n", problem);
        exit(1);
    }
}

static void require_reply(const char *problem) {
    require(amqp_get_rpc_reply(connection).reply_type == AMQP_RESPONSE_NORMAL, problem);
}

static void open_channel(char *url) {
    struct amqp_connection_info info;
    require(amqp_parse_url(url, &info) == AMQP_STATUS_OK, "bad URL");
    connection = amqp_new_connection();
    require(amqp_socket_open(amqp_tcp_socket_new(connection), info.host, info.port) == AMQP_STATUS_OK,
            "cannot connect");
    amqp_rpc_reply_t login =
        amqp_login(connection, info.vhost, 0, FRAME_BYTES, 0, AMQP_SASL_METHOD_PLAIN, info.user, info.password);
    require(login.reply_type == AMQP_RESPONSE_NORMAL, "cannot log in");
    amqp_channel_open(connection, CHANNEL);
    require_reply("cannot open a channel");
}

static void wait_for_start(void) {
    puts("ready");
    fflush(stdout);
    require(getchar() != EOF, "no signal to start");
}

static void send_all(const char *exchange, uint64_t count, size_t size, uint64_t window, char **keys, int key_count) {
    amqp_basic_properties_t properties = {._flags = AMQP_BASIC_DELIVERY_MODE_FLAG, .delivery_mode = 2};
    amqp_bytes_t body = amqp_bytes_malloc(size);
    char *is_confirmed = calloc(count + 1, 1);
    uint64_t sent = 0, confirmed = 0, oldest = 1;
    for (size_t i = 0; i < size; i++) ((char *)body.bytes)[i] = (char)rand();
    amqp_confirm_select(connection, CHANNEL);
    require_reply("cannot turn confirms on");
    wait_for_start();

    while (confirmed < count) {
        for (; sent < count && sent - confirmed < window; sent++) {
            uint64_t number = htobe64(sent);
            memcpy(body.bytes, &number, sizeof number);
            int status = amqp_basic_publish(connection, CHANNEL, amqp_cstring_bytes(exchange),
                                            amqp_cstring_bytes(keys[sent % key_count]), 0, 0, &properties, body);
            require(status == AMQP_STATUS_OK, "cannot publish");
        }
        amqp_frame_t frame;
        require(amqp_simple_wait_frame(connection, &frame) == AMQP_STATUS_OK, "the connection was lost");
        require(frame.frame_type == AMQP_FRAME_METHOD && frame.payload.method.id == AMQP_BASIC_ACK_METHOD,
                "the broker did not confirm a message");
        amqp_basic_ack_t *ack = frame.payload.method.decoded;
        require(ack->delivery_tag <= sent, "the broker confirmed a message that was not sent");
        for (uint64_t tag = ack->multiple ? oldest : ack->delivery_tag; tag <= ack->delivery_tag; tag++) {
            confirmed += !is_confirmed[tag];
            is_confirmed[tag] = 1;
        }
        while (oldest <= count && is_confirmed[oldest]) oldest++;
        amqp_maybe_release_buffers(connection);
    }
}

static void read_all(const char *queue, uint64_t count, size_t size, uint16_t prefetch) {
    char *has_arrived = calloc(count, 1);
    amqp_basic_qos(connection, CHANNEL, 0, prefetch, 0);
    require_reply("cannot set the prefetch");
    amqp_bytes_t tag = amqp_cstring_bytes("reader");
    amqp_basic_consume(connection, CHANNEL, amqp_cstring_bytes(queue), tag, 0, 0, 0, amqp_empty_table);
    require_reply("cannot consume");
    wait_for_start();

    for (uint64_t taken = 0; taken < count; taken++) {
        amqp_envelope_t envelope;
        uint64_t number;
        amqp_maybe_release_buffers(connection);
        require(amqp_consume_message(connection, &envelope, NULL, 0).reply_type == AMQP_RESPONSE_NORMAL,
                "delivery stopped");
        require(envelope.message.body.len == size, "a body has the wrong size");
        memcpy(&number, envelope.message.body.bytes, sizeof number);
        number = be64toh(number);
        require(number < count && !has_arrived[number], "a message was invented or doubled");
        has_arrived[number] = 1;
        require(amqp_basic_ack(connection, CHANNEL, envelope.delivery_tag, 0) == 0, "cannot ack");
        amqp_destroy_envelope(&envelope);
    }
    /* Closing at once loses acks that RabbitMQ has read but not yet passed to a quorum queue. */
    amqp_basic_cancel(connection, CHANNEL, tag);
    require_reply("cannot cancel");
}

int main(int argc, char **argv) {
    int sending = argc > FIRST_KEY && strcmp(argv[1], "send") == 0;
    require(sending || (argc == FIRST_KEY && strcmp(argv[1], "read") == 0), "wrong arguments: see amqp_load.c");
    uint64_t count = strtoull(argv[4], NULL, 10), window = strtoull(argv[6], NULL, 10);
    size_t size = strtoull(argv[5], NULL, 10);
    require(size >= sizeof count, "a body is too short to hold its number");
    open_channel(argv[2]);
    if (sending)
        send_all(argv[3], count, size, window, argv + FIRST_KEY, argc - FIRST_KEY);
    else
        read_all(argv[3], count, size, (uint16_t)window);
    /* The answer shows that the broker has read every ack. */
    require(amqp_connection_close(connection, AMQP_REPLY_SUCCESS).reply_type == AMQP_RESPONSE_NORMAL, "cannot close");
    return 0;
}
