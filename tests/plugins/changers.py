"""The plugins that the server in test_changed_copies.py loads. Each names its channels after the key."""

from redmq_server import Channel, Exchange, Reject, router


@router.route(pure=True)
class split:
    def route(self, address, message):
        if "total" not in message.body:
            raise Reject("an order needs a total")
        public = message.replace(
            body={name: value for name, value in message.body.items() if name != "card"},
            headers={name: value for name, value in message.headers.items() if name != "token"},
        )
        rich = message.replace(headers={**message.headers, "tier": "gold"})
        key = address.key
        changed = [Channel(f"{key}.public").with_message(public), Channel(f"{key}.rich").with_message(rich)]
        return {address: [Channel(f"{key}.plain"), *changed]}


@router.route(cache=True)
class repeat:
    def route(self, address, message):
        return {address: [Channel(address).with_message(message.replace(body=message.body * 3))]}


@router.route
class wrap:
    def route(self, address, message):
        return {address: [Exchange(address.key).with_message(message.replace(body={"inner": message.body}))]}


@router.route(pure=True)
class parse:
    def route(self, address, message):
        return {address: [Channel(address).with_message(message.replace(body={"n": int(message.body)}))]}


@router.route(pure=True)
class careless:
    def route(self, address, message):
        del message.body["card"]
        return {address: [Channel(address)]}
