"""The ways out that publish() and the system check give for a value that would not arrive."""

BYTES = "Give the model ser_json_bytes='base64' and val_json_bytes='base64'."
CONVERSION = (
    "Receivers build the class again, so a validator or __post_init__ must leave its own result "
    "alone, and must undo what a serializer does. Each field must be read from the key it is "
    "written under."
)
CONVERT = "Convert the value first, or leave it out."
EXCLUDED = "Remove exclude=True from the field, or leave it at its default."
MADE_UP = "Give it a value, or publish an instance."
SECRET = (
    "Send an id by which receivers can look it up. To store the secret itself in Redis and the "
    "database, pass get_secret_value(), or give a model's field a serializer that calls it."
)
SUBCLASS = "Declare the class that you send, or send the declared one."
TAG = "In a union, give each class a tag or a Literal field of its own."
