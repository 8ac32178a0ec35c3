"""Recognise greetings, thanks and other messages that ask nothing, in the common languages."""
# ruff: noqa: RUF001

import unicodedata

import regex

_POLITE = """
hi+, hello+, hey+, hiya, howdy, greetings, good morning, good afternoon, good evening, good night,
good day, thanks?, thank you, thx, ty, many thanks, cheers, please, pls, plz, kindly, sorry,
excuse me, bye, goodbye, see you, in advance, (?:can|could|would) you (?:please )?tell me, tell me,
i(?: would| d) like to know, i want to know, do you know,
hallo, moin, servus, guten (?:morgen|tag|abend), danke(?: ?schon)?, vielen dank, bitte, tschuss,
bonjour, bonsoir, salut, merci, s il (?:vous|te) plait, svp, au revoir,
hola, buenos dias, buenas(?: tardes| noches)?, (?:muchas )?gracias, por favor, adios, hasta luego,
ola, oi, bom dia, boa (?:tarde|noite), obrigad[oa], valeu, tchau,
ciao, salve, buongiorno, buonasera, grazie, per favore, arrivederci,
hoi, goedemorgen, bedankt, dank (?:je|u)(?: wel)?, dankjewel, alstublieft, hej, tack, takk, kiitos,
czesc, dzien dobry, dziekuje, dzieki, prosze, merhaba, selam, tesekkurler, tesekkur ederim, lutfen,
halo, terima kasih, xin chao, cam on,
привет, здравствуйте, добрый (?:день|вечер), доброе утро, спасибо, благодарю, пожалуйста,
до свидания, подскажите, привіт, дякую, будь ласка,
مرحبا, أهلا, السلام عليكم, شكرا, من فضلك, سلام, ممنون, שלום, תודה, नमस्ते, धन्यवाद, शुक्रिया
"""
_POLITE_UNSPACED = """
你好, 您好, 早上好, 晚上好, 谢谢[你您]?, 謝謝[你您]?, 多谢, 感谢, 再见, 再見, 请问, 請問,
こんにちは, こんばんは, おはよう(?:ございます)?, ありがとう(?:ございます|ございました)?, すみません,
さようなら, 안녕(?:하세요)?, 감사합니다, 고맙습니다, 고마워요?, สวัสดี(?:ครับ|ค่ะ)?, ขอบคุณ(?:ครับ|ค่ะ)?
"""
# These ask nothing by themselves, but they are part of the meaning of a longer message.
_REMARKS = """
ok+, okay, k, yes, yeah, yep, no, nope, sure, fine, good, great, cool, nice, perfect, awesome, wow,
excellent, alright, all right, got it, i see, understood, makes sense, sounds good, will do, oh, ah,
hm+, lol, (?:ha){2}(?:ha)*, yo, test, help, there, again, all, everyone, bot, and, a lot, so much,
very much, morning, later, no problem, never mind, that s (?:all|it), (?:that|it) (?:helps|helped),
(?:that|it) work(?:s|ed), that (?:s|is|was), (?:very )?helpful, (?:i )?appreciate it, you too,
for (?:(?:your|the) (?:help|answer|info|information|time)|that|helping), how are you(?: doing)?,
what s up, who are you, have a (?:nice|good|great) (?:day|one|evening|weekend),
ja, nein, gut, super, alles klar, sehr, wie geht s, oui, non, d accord, parfait, beaucoup, ca va,
si, vale, bien, perfecto, genial, que tal, como estas, sim, nao, muito, tudo bem, va bene, mille,
perfetto, nee, prima, tak, nie, bardzo, evet, hayır, tamam, cok,
да, нет, ок, хорошо, понятно, ясно, отлично, большое, пока, как дела, так, ні, نعم, لا, جزيلا
"""
_REMARKS_UNSPACED = (
    "好的?, 是的, 嗯, 哈哈+, 明白了?, 知道了, 收到, 非常, はい, いいえ, どうも, 了解, 네"
)
_COMMAND = regex.compile(r"\s*[/!][a-z]\w*(?:@\w+)?(?:\s|$)", regex.IGNORECASE)
_ACCENT = regex.compile(r"(?<=[\p{Latin}\p{Arabic}])\p{Mn}+")
_NOT_WORDS = regex.compile(r"(?:[^\p{L}\p{M}\p{N}+#]|[\ufe0f\u20e3])+")
_EMOJI_NAME = regex.compile(r"(?<!\w):[a-z_+-][\w+-]*:|(?<!\w)[:;]-?[dp]\b")
_MAX_LENGTH = 200


def _unaccented(text: str) -> str:
    return unicodedata.normalize("NFC", _ACCENT.sub("", unicodedata.normalize("NFKD", text)))


def _pattern(spaced: str, unspaced: str) -> "regex.Pattern[str]":
    def alternatives(phrases: str) -> str:
        return "|".join(sorted(map(str.strip, _unaccented(phrases).split(",")), key=len)[::-1])

    # POSIX matching prefers the longest phrase.
    return regex.compile(rf"(?p)\b(?:{alternatives(spaced)})\b|{alternatives(unspaced)}")


_POLITENESS = _pattern(_POLITE, _POLITE_UNSPACED)
_SMALL_TALK = _pattern(f"{_POLITE},{_REMARKS}", f"{_POLITE_UNSPACED},{_REMARKS_UNSPACED}")


def plain_words(text: str) -> str:
    """Return the text's words in lower case, without accents, punctuation or emoji."""
    return _NOT_WORDS.sub(" ", _EMOJI_NAME.sub(" ", _unaccented(text.casefold()))).strip()


def without_politeness(text: str) -> str:
    """Return `plain_words()` without greetings, thanks and phrases such as "please"."""
    return _POLITENESS.sub(" ", plain_words(text))


def is_small_talk(text: str) -> bool:
    """Return whether a message is a command, or has only greetings, thanks, remarks or emoji."""
    if _COMMAND.match(text):
        return True
    if len(text) > _MAX_LENGTH:
        return False
    rest = _SMALL_TALK.sub("", plain_words(text))
    # A longer number may be a product code or an error code.
    return not any(map(str.isalpha, rest)) and sum(map(str.isdigit, rest)) < 2
