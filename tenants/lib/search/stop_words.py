"""Find the words of a question that say nothing about its subject."""

from django.db import connection

# These name PostgreSQL's lists of stop words, such as "what" and "the".
_STOP_WORDS = {
    "da": "danish",
    "de": "german",
    "en": "english",
    "es": "spanish",
    "fi": "finnish",
    "fr": "french",
    "hu": "hungarian",
    "it": "italian",
    "ne": "nepali",
    "nl": "dutch",
    "no": "norwegian",
    "nb": "norwegian",
    "nn": "norwegian",
    "pt": "portuguese",
    "ru": "russian",
    "sv": "swedish",
    "tr": "turkish",
}
# These make a question polite or grammatical, and are not in PostgreSQL's lists.
_FILLERS = {
    "en": """hi hello hey dear greetings please pls plz kindly thanks thank thx cheers regards sorry
        could would might must shall cannot ll re ve m d isn aren wasn weren doesn didn won wouldn
        couldn shouldn haven hasn anyone anybody someone somebody something anything wondering
        pardon excuse""",
    "de": "hallo hi bitte danke vielen dank guten könnten könnt sagen gerne",
    "es": "hola favor gracias buenos buenas podría podrías puede puedes decirme cómo cuál",
    "fr": "bonjour bonsoir salut merci plaît svp pouvez pourriez dire comment",
    "it": "ciao salve buongiorno grazie favore potrebbe puoi dirmi",
    "nl": "hallo hoi alstublieft alsjeblieft bedankt dank graag",
    "pt": "olá oi favor obrigado obrigada poderia pode dizer",
    "ru": "привет здравствуйте пожалуйста спасибо подскажите скажите",
}


def stop_words(words: list[str], language: str) -> set[str]:
    found = set(_FILLERS.get(language, "").split()).intersection(words)
    if words and language in _STOP_WORDS:
        with connection.cursor() as cursor:
            cursor.execute(
                "SELECT word FROM unnest(%s::text[]) word WHERE ts_lexize(%s, word) = '{}'",
                [words, f"{_STOP_WORDS[language]}_stem"],
            )
            found.update(word for (word,) in cursor)
    return found
